"""One picture of some of a data set's images, with their labels drawn as training sees them."""

from pathlib import Path

import numpy as np
from detectron2.structures import Instances
from PIL import Image, ImageDraw

from d2necks.data.augmentations import Resize
from d2necks.data.dataset import Dataset, Split
from d2necks.data.mapper import TrainingMapper
from d2necks.data.problems import FileError
from d2necks.evaluation.drawing import draw, font

SIDE, COLUMNS, CAPTION = 400, 4, 18
SHOWN = {"train": 16, "val": 8}


def _chosen(split: Split, count: int) -> list[int]:
    """An image of each class, the rarest first, and then others from all over the split."""
    _, first, totals = np.unique(split.objects["label"], return_index=True, return_counts=True)
    rare = split.owners[first[np.argsort(totals, kind="stable")]][: count // 2]
    spread = np.random.default_rng(0).permutation(len(split))[:count]
    return list(dict.fromkeys(map(int, [*rare, *spread])))[:count]


def contact_sheet(dataset: Dataset) -> Image.Image:
    """An image that turns out to be damaged is added to the data set's problems."""
    mapper, tiles = TrainingMapper([Resize(SIDE, SIDE)]), []
    for name, count in SHOWN.items():
        split = getattr(dataset, name)
        for labelled in map(split.__getitem__, _chosen(split, count)):
            try:
                x = mapper(labelled)
            except FileError as error:
                dataset.problems.error(error.cause, error.place)
                continue
            true = x["instances"]
            found = Instances(true.image_size, pred_boxes=true.gt_boxes, pred_classes=true.gt_classes)
            if true.has("gt_masks"):
                found.pred_masks = true.gt_masks.tensor
            picture = draw(x["image"].permute(1, 2, 0).numpy(), found, dataset.classes)
            tiles.append((picture, f"{name}: {Path(labelled.file).name[:44]}"))
    rows = max(1, -(-len(tiles) // COLUMNS))
    sheet = Image.new("RGB", (COLUMNS * (SIDE + 4), rows * (SIDE + CAPTION + 4)), "white")
    for index, (picture, caption) in enumerate(tiles):
        left, top = index % COLUMNS * (SIDE + 4), index // COLUMNS * (SIDE + CAPTION + 4)
        sheet.paste(picture, (left, top + CAPTION))
        ImageDraw.Draw(sheet).text(
            (left, top + 2), caption.encode(errors="replace").decode(), "black", font(12)
        )
    return sheet
