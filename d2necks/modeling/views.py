"""Merging the detections in several views of one image: at other sizes, and flipped.

A view is a dict of its "image", whether it is "flipped", and its "sides": the range of the square root of a
box's area, in the view's pixels, within which the view's detections are kept.
"""

from typing import Any

import torch
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances
from torchvision.ops import box_iou

VOTE_IOU = 0.66
LEAST_SURVIVING_SCORE = 0.05


def _moved(found: Instances, size: tuple[int, int], flipped: bool) -> Instances:
    boxes = found.pred_boxes.clone()
    boxes.scale(size[1] / found.image_size[1], size[0] / found.image_size[0])
    if flipped:
        boxes.tensor[:, [0, 2]] = size[1] - boxes.tensor[:, [2, 0]]
    return Instances(size, pred_boxes=boxes, scores=found.scores, pred_classes=found.pred_classes)


def from_view(found: Instances, view: dict[str, Any], size: tuple[int, int]) -> Instances:
    low, high = view["sides"]
    sides = found.pred_boxes.area().sqrt()
    return _moved(found[(sides > low) & (sides < high)], size, view["flipped"])


def to_view(found: Instances, view: dict[str, Any]) -> Instances:
    return _moved(found, view["image"].shape[1:], view["flipped"])


def suppress(found: Instances, iou: float) -> Instances:
    return found[batched_nms(found.pred_boxes.tensor, found.scores, found.pred_classes, iou)]


def vote(found: Instances) -> Instances:
    """Soft voting, as ATSS's authors test.

    The best box and those of its class that overlap it become their score-weighted mean, with the best score.
    The others survive beside it, with their scores times one minus their IoU.
    """
    found = found[found.scores.argsort(descending=True, stable=True)]
    device = found.scores.device
    boxes, scores, classes = (x.cpu() for x in (found.pred_boxes.tensor, found.scores, found.pred_classes))
    voted, new_scores = boxes.clone(), scores.clone()
    free, kept = torch.ones(len(boxes), dtype=torch.bool), torch.ones(len(boxes), dtype=torch.bool)
    for best in range(len(boxes)):
        if free[best]:
            ious = box_iou(boxes[best, None], boxes)[0]
            group = free & (classes == classes[best]) & (ious >= VOTE_IOU)
            group[best] = True
            free &= ~group
            voted[best] = (boxes[group] * scores[group, None]).sum(0) / scores[group].sum()
            group[best] = False
            new_scores[group] *= 1 - ious[group]
            kept[group] = new_scores[group] >= LEAST_SURVIVING_SCORE
    result = Instances(found.image_size, pred_boxes=Boxes(voted), scores=new_scores, pred_classes=classes)[
        kept
    ]
    return result[result.scores.argsort(descending=True, stable=True)].to(device)
