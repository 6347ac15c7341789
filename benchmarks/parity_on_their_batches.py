"""`d2necks train` on the batches that MMDetection trained on. Their folder comes before its arguments."""

import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import torch
from detectron2.structures import Boxes, Instances

from d2necks.cli import main
from d2necks.data.loader import Batch
from d2necks.engine.setting_up import Rank


def recorded(_: Rank, steps: range) -> Iterator[Batch]:
    for step in steps:
        yield [
            {
                "image": bgr.flip(0),
                "instances": Instances(bgr.shape[1:], gt_boxes=Boxes(boxes), gt_classes=labels),
            }
            for bgr, boxes, labels in torch.load(Path(sys.argv[1], f"{step}.pth"))
        ]


if __name__ == "__main__":
    with patch.object(Rank, "batches", recorded):
        sys.exit(main(["train", *sys.argv[2:]]))
