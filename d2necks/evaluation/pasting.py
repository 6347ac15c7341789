"""From masks within their boxes (`box_masks`) to masks in the image, touching only each box's pixels."""

from collections.abc import Iterator

import numpy as np
import torch
from detectron2.layers import paste_masks_in_image
from detectron2.structures import Instances

Region = tuple[slice, slice]


def regions(found: Instances) -> Iterator[tuple[Region, np.ndarray]]:
    """For each detection: the rows and columns round its box, and its mask there."""
    height, width = found.image_size
    for mask, box in zip(found.box_masks, found.pred_boxes.tensor, strict=True):
        left, top = (box[:2].floor() - 1).clamp(min=0).int().tolist()
        right, bottom = (box[2:].ceil() + 1).minimum(torch.tensor([width, height])).int().tolist()
        moved = box - torch.tensor([left, top] * 2)
        pasted = paste_masks_in_image(mask[None], moved[None], (bottom - top, right - left))
        yield (slice(top, bottom), slice(left, right)), pasted[0].numpy()


def whole_masks(found: Instances) -> Iterator[np.ndarray]:
    """(H, W) of bool, in COCO's order of columns. It is one array, which each next mask overwrites."""
    canvas = np.zeros(found.image_size, bool, order="F")
    for region, mask in regions(found):
        canvas[region] = mask
        yield canvas
        canvas[region] = False


def with_pred_masks(found: Instances) -> Instances:
    """In place. NumPy's zeros take no memory until they are written."""
    if found.has("box_masks"):
        masks = np.zeros((len(found), *found.image_size), bool)
        for whole, (region, mask) in zip(masks, regions(found), strict=True):
            whole[region] = mask
        found.pred_masks = torch.from_numpy(masks)
        found.remove("box_masks")
    return found
