"""Detecting in overlapping tiles of a large image, and merging across their seams."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from detectron2.layers import paste_masks_in_image
from detectron2.structures import Boxes, Instances
from torch import Tensor

OVERLAP = 0.2
"""The least share of a tile's side that the next one repeats."""
SAME_IOU = 0.5
SEAM = 0.01
"""A box within this share of a tile's side from an inner edge is taken to be cut by it."""


def windows(height: int, width: int, tile: int) -> np.ndarray:
    """(T, 4) as x0, y0, x1, y1, evenly spread."""

    def starts(side: int) -> list[int]:
        count = math.ceil(max(0, side - tile) / (tile * (1 - OVERLAP))) + 1
        return np.linspace(0, max(0, side - tile), count).round().astype(int).tolist()

    corners = product(starts(height), starts(width))
    return np.array([(x, y, min(x + tile, width), min(y + tile, height)) for y, x in corners])


def detect_in_tiles(image: np.ndarray, tile: int, detect: Callable[[np.ndarray], Instances]) -> Instances:
    """The whole image is looked at too, for the objects that are too large to be whole in some tile."""
    height, width = size = image.shape[:2]
    tiles, whole = windows(height, width, tile), detect(image)
    if len(tiles) == 1:
        return whole
    sides = whole.pred_boxes.tensor[:, 2:] - whole.pred_boxes.tensor[:, :2]
    parts = [whole[sides.amax(1) > OVERLAP * tile]]
    for x0, y0, x1, y1 in tiles.tolist():
        found = Instances(size, **detect(image[y0:y1, x0:x1]).get_fields())
        found.pred_boxes = Boxes(found.pred_boxes.tensor + torch.tensor([x0, y0] * 2))
        parts.append(found)
    views = np.concatenate([[(0, 0, width, height)], tiles])
    return _merge(
        Instances.cat(parts), views, np.repeat(np.arange(len(parts)), list(map(len, parts))), SEAM * tile
    )


def _overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.concatenate([np.maximum(first, second)[..., :2], np.minimum(first, second)[..., 2:]], -1)


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(-1)


def _merge(found: Instances, views: np.ndarray, view_of: np.ndarray, seam: float) -> Instances:
    """Two boxes of a class, from two views, are one object if they agree on the part that both views see.

    The best of them that no seam cuts stands for the object. If all are cut, their union does.
    """
    boxes, classes, seen = found.pred_boxes.tensor.numpy().copy(), found.pred_classes.numpy(), views[view_of]
    cut = ((np.abs(boxes - seen) < seam) & (seen != views[0])).any(1)
    neighbours = [np.flatnonzero((_area(_overlap(view, views)) > 0)[view_of]) for view in views]
    free, scores, kept = np.ones(len(boxes), bool), found.scores.numpy(), []
    for leader in np.argsort(-scores, kind="stable").tolist():
        if not free[leader]:
            continue
        free[leader], group = False, [leader]
        for member in group:  # It grows, from piece to piece of a long object.
            near = neighbours[view_of[member]]
            near = near[free[near] & (classes[near] == classes[leader]) & (view_of[near] != view_of[member])]
            ours, theirs = _overlap(boxes[member], seen[near]), _overlap(boxes[near], seen[member])
            shared = _area(_overlap(ours, theirs))
            same = near[shared > SAME_IOU * (_area(ours) + _area(theirs) - shared)]
            # Whole boxes do not chain, or a row of close objects would become one.
            same = same if member == leader or cut[member] else same[cut[same]]
            free[same] = False
            group += same.tolist()
        uncut = [member for member in group if not cut[member]]
        # A view of the whole image is coarse, so it stands for an object only if no tile can.
        kept.append(
            _stand_for(found, group, max(uncut, key=lambda i: (view_of[i] > 0, scores[i]), default=None))
        )
    merged = found[torch.tensor([index for index, _ in kept], dtype=torch.int64)]
    merged.scores = found.scores[[leader for _, leader in kept]]
    return merged


def _stand_for(found: Instances, group: list[int], uncut: int | None) -> tuple[int, int]:
    """The detection that has the object's box and mask (changed, for a union), and the one with its score."""
    if uncut is not None or len(group) == 1:
        return group[0] if uncut is None else uncut, group[0]
    pieces = found.pred_boxes.tensor[group]
    union = torch.cat([pieces[:, :2].amin(0), pieces[:, 2:].amax(0)])
    if found.has("box_masks"):
        found.box_masks[group[0]] = _joined(found.box_masks[group], pieces, union)
    found.pred_boxes.tensor[group[0]] = union
    return group[0], group[0]


def _joined(masks: Tensor, pieces: Tensor, union: Tensor) -> Tensor:
    side = masks.shape[-1]
    within = (pieces - union[:2].repeat(2)) * (side / (union[2:] - union[:2])).repeat(2)
    return paste_masks_in_image(masks, within, (side, side), threshold=-1).amax(0) / 255
