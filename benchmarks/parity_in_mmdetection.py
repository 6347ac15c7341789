"""MMDetection's side of `parity.py`, in an environment of its own. Its one argument is a JSON of settings."""

import json
import sys
from pathlib import Path
from typing import Any

import mmdet
import torch
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner


class KeepBatches(Hook):
    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any) -> None:
        truths = [sample.gt_instances for sample in data_batch["data_samples"]]
        batch = [(x, y.bboxes.tensor, y.labels) for x, y in zip(data_batch["inputs"], truths, strict=True)]
        torch.save(batch, Path(runner.work_dir, f"{runner.iter}.pth"))


def set_model(model: Any, given: dict[str, Any]) -> None:
    width, start = given["channels"], {"type": "Pretrained", "checkpoint": given["weights"]}
    model.backbone.update(depth=18, norm_eval=False, init_cfg=start)
    model.neck.update(in_channels=[64, 128, 256, 512], out_channels=width)
    head = model.bbox_head
    head.update(num_classes=len(given["classes"]), in_channels=width, feat_channels=width)
    head.update(stacked_convs=given["convs"], norm_cfg={"type": "GN", "num_groups": width // 4})
    head.anchor_generator.octave_base_scale = given["anchor_scale"]


def set_data(config: Any, given: dict[str, Any]) -> None:
    for split in ("train", "val"):
        loader = config[f"{split}_dataloader"]
        loader.update(num_workers=0, persistent_workers=False)
        loader.dataset.update(data_root="", ann_file=given[f"{split}_json"])
        loader.dataset.update(data_prefix={"img": given[f"{split}_images"]})
        loader.dataset.metainfo = {"classes": given["classes"]}
    config.train_dataloader.batch_size = given["batch_size"]
    training = config.train_dataloader.dataset
    training.filter_cfg = None
    scales = [(given["long"], short) for short in range(*given["shorts"])]
    training.pipeline[2:3] = [
        {"type": "RandomChoiceResize", "scales": scales, "keep_ratio": True},
        {"type": "RandomCrop", "crop_size": (given["window"],) * 2, "allow_negative_crop": True},
    ]
    config.val_dataloader.dataset.pipeline[1].scale = (given["long"],) * 2
    config.val_evaluator.ann_file = given["val_json"]


def set_schedule(config: Any, given: dict[str, Any]) -> None:
    config.optim_wrapper = {
        "optimizer": {"type": "AdamW", "lr": given["lr"], "weight_decay": given["weight_decay"]},
        "clip_grad": {"max_norm": given["clip_norm"]},
    }
    config.param_scheduler = [
        {"type": "LinearLR", "start_factor": 0.001, "by_epoch": False, "end": given["warmup_steps"]},
        {"type": "CosineAnnealingLR", "end": given["epochs"], "convert_to_iter_based": True},
    ]
    config.train_cfg.update(max_epochs=given["epochs"], val_interval=given["epochs"])


def main(given: dict[str, Any]) -> None:
    config = Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs/atss/atss_r50_fpn_1x_coco.py")
    set_model(config.model, given)
    set_data(config, given)
    set_schedule(config, given)
    config.update(work_dir=given["output"], randomness={"seed": given["seed"]})
    config.default_hooks.checkpoint.update(interval=given["epochs"], save_optimizer=False)
    runner = Runner.from_cfg(config)
    runner.register_hook(KeepBatches())
    runner.train()
    scores = runner.message_hub.log_scalars
    found = {f"bbox/AP{name}": scores[f"val/coco/bbox_mAP{key}"] for name, key in (("", ""), ("50", "_50"))}
    line = {name: 100 * history.current() for name, history in found.items()}
    Path(given["output"], "metrics.json").write_text(json.dumps(line))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
