"""Each detector, made small, learns a few COCO images by heart, and is scored on those same images."""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from runs import figures, print_table, train

from d2necks.data import masks
from d2necks.data.layout import load_dataset
from d2necks.engine.config import find_config, load_config

CONFIGS = [
    *(f"BFT/{name}_R_50_1x.py" for name in ("free_anchor", "atss")),
    *(f"MSBA/{name}_R_50_1x.py" for name in ("retinanet", "faster_rcnn", "mask_rcnn", "cascade_rcnn")),
    *(f"MSBA/{name}_R_50_1x.py" for name in ("cascade_mask_rcnn", "htc_without_semantic", "htc")),
]
LABELS = "annotations/instances_train2017.json"
COLUMNS = ("bbox/AP50", "bbox/AP", "segm/AP50", "segm/AP", "minutes")
GOAL = 80


def small(config: str) -> list[str]:
    """ResNet-18 and 64 channels, with AdamW. The heads' rules and losses stay as the config has them."""
    model = load_config(find_config(config))["model"]
    widths = [64, 128, 256, 512][-len(model["backbone"]["necks"][0]["in_channels"]) :]
    settings = {
        "model.backbone.bottom_up.depth": 18,
        "model.backbone.necks.0.in_channels": widths,
        "model.backbone.necks.0.out_channels": 64,
        "train.init_checkpoint": "timm/resnet18.a1_in1k",
        "train.batch_size": 1,
        # With no norms in its towers, RetinaNet's head learns its classes slowly.
        "train.epochs": 200 if "retinanet" in config or "free_anchor" in config else 80,
        "train.eval_period": 0,
        "train.checkpoint_period": 0,
        "train.log_period": 150,
        "data.augmentations": [{"_target_": "d2necks.data.augmentations.Resize", "short": 384, "long": 512}],
        "data.test_size": [384, 512],
        "optimizer": {"_target_": "torch.optim.AdamW", "lr": 1e-3, "weight_decay": 1e-4},
        "schedule.backbone_lr_factor": 0.2,
        "schedule.warmup_steps": 100,
        "schedule.decay": "cosine",
        "schedule.clip_norm": 10.0,
    }
    if "roi_heads" in model:
        settings |= {
            "model.roi_heads.fc_dims": [256, 256],
            "model.roi_heads.batch_size_per_image": 128,
            "model.proposal_generator.pre_nms_topk": [500, 500],
            "model.proposal_generator.post_nms_topk": [500, 500],
        }
    return [f"{key}={value}" for key, value in settings.items()]


def write_semantic_maps(root: Path, folder: Path) -> None:
    """The sample has no COCO-Stuff maps, so these have only the objects' classes, and one for the rest."""
    folder.mkdir(parents=True, exist_ok=True)
    dataset = load_dataset(root, masks=True)
    for image in map(dataset.train.__getitem__, range(len(dataset.train))):
        labels = np.full((image.height, image.width), len(dataset.classes), np.uint8)
        for label, mask in zip(image.objects["label"], image.masks or (), strict=True):
            labels[masks.decode(mask, *labels.shape) > 0] = label
        Image.fromarray(labels).save(folder / f"{Path(image.file).stem}.png")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a folder in COCO's layout")
    parser.add_argument("--configs", nargs="+", default=CONFIGS)
    parser.add_argument("--output", type=Path, default=Path("output/overfit"))
    args = parser.parse_args()
    maps = args.output.resolve() / "semantic_maps"
    write_semantic_maps(args.root, maps)
    data = [f"data.root={args.root}", f"data.val_json={LABELS}", f"data.semantic_maps={maps}"]
    results = {
        name: train(name, args.output / Path(name).stem, [*data, *small(name)]) for name in args.configs
    }
    print_table(
        ["Config", "Box AP50", "Box AP", "Mask AP50", "Mask AP", "Minutes"],
        ([f"`{name}`", *figures(metrics, COLUMNS)] for name, metrics in results.items()),
    )
    return any(
        x <= GOAL for metrics in results.values() for key, x in metrics.items() if key.endswith("/AP50")
    )


if __name__ == "__main__":
    sys.exit(main())
