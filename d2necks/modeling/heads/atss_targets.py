"""Adaptive training sample selection (Zhang et al., 2020), and the centre-ness target."""

import torch
from torch import Tensor
from torchvision.ops import box_iou


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def _distances_to_sides(anchors: Tensor, boxes: Tensor) -> Tensor:
    """(..., 4) each -> from the anchor's centre to the box's left, top, right and bottom."""
    centres = _centres(anchors)
    return torch.cat([centres - boxes[..., :2], boxes[..., 2:] - centres], -1)


def assign(anchors: Tensor, levels: list[Tensor], boxes: Tensor, candidates: int) -> Tensor:
    """Anchors (A, 4) and boxes (G, 4) -> the index of each anchor's box, or -1 for none.

    `levels` holds the indices of the anchors that may be chosen on each level. A box takes the nearest
    `candidates` of each level, and keeps those centred inside it whose IoU is at least the candidates'
    mean plus their standard deviation. An anchor that several boxes keep goes to the highest IoU.
    """
    if len(boxes) == 0:
        return torch.full((len(anchors),), -1, device=anchors.device)
    distances = (_centres(anchors)[None] - _centres(boxes)[:, None]).square().sum(-1).sqrt()
    nearest = torch.cat(
        [level[distances[:, level].topk(min(candidates, len(level)), largest=False)[1]] for level in levels],
        1,
    )
    ious = box_iou(boxes, anchors).gather(1, nearest)
    inside = _distances_to_sides(anchors[nearest], boxes[:, None]).amin(-1) > 0.01
    kept = inside & (ious >= ious.mean(1, keepdim=True) + ious.std(1, keepdim=True))
    best, index = torch.full_like(distances, -1).scatter_(1, nearest, ious.where(kept, -1)).max(0)
    return index.where(best >= 0, -1)


def centerness(anchors: Tensor, boxes: Tensor) -> Tensor:
    """(P, 4) each -> (P,): 1 at a box's centre, and 0 at its edge."""
    sides = _distances_to_sides(anchors, boxes).unflatten(1, (2, 2))
    return (sides.amin(1) / sides.amax(1)).prod(1).sqrt()
