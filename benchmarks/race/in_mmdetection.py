"""MMDetection's side, at its defaults. It runs in an environment of its own: JOB DETECTOR DATA [WEIGHTS]."""

import json
import sys
import tempfile
from itertools import chain, cycle, repeat
from pathlib import Path

import mmdet
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmdet.registry import MODELS
from mmdet.utils import register_all_modules
from mmengine import Config
from mmengine.runner import Runner

CONFIGS = {
    "retinanet": "retinanet/retinanet",
    "atss": "atss/atss",
    "faster_rcnn": "faster_rcnn/faster-rcnn",
    "mask_rcnn": "mask_rcnn/mask-rcnn",
}


def main(job: str, detector: str, data: str, weights: str = "", batch_size: str = "2") -> None:
    register_all_modules()
    config = Config.fromfile(
        Path(mmdet.__file__).parent / f".mim/configs/{CONFIGS[detector]}_r50_fpn_1x_coco.py"
    )
    config.model.backbone.init_cfg = None
    config.train_dataloader.update(batch_size=int(batch_size))
    config.train_dataloader.dataset.data_root = data
    device, images = "cuda" if torch.cuda.is_available() else "cpu", Path(data, "val2017")
    if job == "describe":
        print(
            json.dumps({name: list(x.shape) for name, x in MODELS.build(config.model).state_dict().items()})
        )
    elif job == "train":
        config.update(work_dir=tempfile.mkdtemp(dir=Path(weights).parent, prefix="run_"), load_from=weights)
        config.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
        config.default_hooks.logger.interval = 1
        Runner.from_cfg(config).train()
    elif job == "load":
        for _ in chain.from_iterable(repeat(Runner.build_dataloader(config.train_dataloader))):
            print("turn")
    elif job == "detect":
        model = init_detector(config, weights, device=device)
        for file in cycle(sorted(images.iterdir())):
            print("turn", len(inference_detector(model, str(file)).pred_instances.cpu()))
    else:
        with tempfile.TemporaryDirectory() as output:
            DetInferencer(config, weights, device)(str(images), out_dir=output, no_save_pred=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
