"""Stores two half-finished runs and their detections, for test_released.py. Run it when a format is new.

python tests/released/store.py tests/released/format_N
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import torch

from d2necks import Predictor
from d2necks.cli import main
from d2necks.data.shapes import write_shapes

IMAGE = "data/images/val/val_0000.jpg"
# With only AVX2, torch 2.10 crashes on a strided 1x1 of under 8 channels in channels-last.
WIDTHS = {"atss": [16, 32, 64], "faster_rcnn": [8, 16, 32, 64]}


def write_data():
    write_shapes(Path("data"), train=4, val=1, size=96)


def command(name):
    heads = ["model.roi_heads.fc_dims=[8]", "model.roi_heads.score_threshold=0"]
    return [
        *("train", f"--config-file=MSBA/{name}_bft_R_50_1x.py", "data.root=data", f"train.output_dir={name}"),
        *("model.backbone.bottom_up.depth=10", "model.backbone.bottom_up.width=8", "train.from_scratch=True"),
        *(f"model.backbone.necks.0.in_channels={WIDTHS[name]}", "model.backbone.necks.0.out_channels=8"),
        *(["model.head.score_threshold=0"] if name == "atss" else heads),
        *("data.augmentations.0.short=96", "data.test_size=[96,96]", "model.max_detections=5"),
        *("train.batch_size=2", "train.max_iter=4", "train.checkpoint_period=3", "train.precision=fp32"),
    ]


if __name__ == "__main__":
    store = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_data()
        for name in WIDTHS:
            assert main(command(name)) == 0
            Path(name, "model_final.pth").unlink()
            found = Predictor(name, precision="fp32")(IMAGE)
            torch.save([found.pred_boxes.tensor, found.scores], f"{name}/detections.pth")
            shutil.copytree(
                name, store / name, ignore=shutil.ignore_patterns("events.*", "log.txt", "last_*")
            )
