"""Detecting in overlapping tiles of a large image, and merging across their seams."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from detectron2.layers import paste_masks_in_image
from detectron2.structures import Boxes, Instances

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
    """Two boxes of a class, from two views, are one object if they agree wherever both can be trusted.

    A box that no seam cuts is trusted everywhere, and the best such box stands for its object. A cut one is
    trusted only within its view. If all of an object's boxes are cut, their union stands for it.
    """
    boxes, classes, seen = found.pred_boxes.tensor.numpy().copy(), found.pred_classes.numpy(), views[view_of]
    cut = ((np.abs(boxes - seen) < seam) & (seen != views[0])).any(1)
    trusted = np.where(cut[:, None], seen, views[0])
    neighbours = [np.flatnonzero((_area(_overlap(view, views)) > 0)[view_of]) for view in views]
    free, scores, groups = np.ones(len(boxes), bool), found.scores.numpy(), []
    # Whole boxes lead: the tiles' first, since the view of the whole image is coarse.
    for leader in np.lexsort((-scores, view_of == 0, cut)).tolist():
        if not free[leader]:
            continue
        free[leader], group = False, {view_of[leader]: leader}
        pending = [leader]
        for member in pending:  # It grows, from piece to piece of a long object.
            near = neighbours[view_of[member]]
            near = near[free[near] & (classes[near] == classes[leader])]
            ours, theirs = _overlap(boxes[member], trusted[near]), _overlap(boxes[near], trusted[member])
            shared = _area(_overlap(ours, theirs))
            ious = shared / (_area(ours) + _area(theirs) - shared).clip(min=1e-9)
            for other in near[np.argsort(-ious, kind="stable")[: (ious > SAME_IOU).sum()]].tolist():
                if group.setdefault(view_of[other], other) == other:  # A view sees an object once.
                    free[other] = False
                    pending += [other] if cut[leader] else []
        groups.append(list(group.values()))
        if cut[leader] and len(group) > 1:
            _join(found, groups[-1])
    merged = found[torch.tensor([group[0] for group in groups], dtype=torch.int64)]
    merged.scores = found.scores.new_tensor([scores[group].max() for group in groups])
    return merged[merged.scores.argsort(descending=True, stable=True)]


def _join(found: Instances, group: list[int]) -> None:
    """Make the first of these pieces their union."""
    pieces = found.pred_boxes.tensor[group]
    union = torch.cat([pieces[:, :2].amin(0), pieces[:, 2:].amax(0)])
    if found.has("box_masks"):
        side = found.box_masks.shape[-1]
        within = (pieces - union[:2].repeat(2)) * (side / (union[2:] - union[:2])).repeat(2)
        pasted = paste_masks_in_image(found.box_masks[group], within, (side, side), threshold=-1)
        found.box_masks[group[0]] = pasted.amax(0) / 255
    found.pred_boxes.tensor[group[0]] = union
