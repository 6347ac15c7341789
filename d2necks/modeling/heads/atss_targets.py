"""Adaptive training sample selection (Zhang et al., 2020), the centre-ness target, and the box loss."""

from collections.abc import Sequence

import torch
from torch import Tensor

BOXES_AT_ONCE = 256
"""Bounds the memory of their distances to all anchors."""


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def _distances_to_sides(anchors: Tensor, boxes: Tensor) -> Tensor:
    """(..., 4) each -> from the anchor's centre to the box's left, top, right and bottom."""
    centres = _centres(anchors)
    return torch.cat([centres - boxes[..., :2], boxes[..., 2:] - centres], -1)


def _area(near: Tensor, far: Tensor) -> Tensor:
    width, height = (far - near).clamp(min=0).unbind(-1)
    return width * height


def _overlap(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Boxes (..., 4) -> each pair's intersection and union."""
    (a_near, a_far), (b_near, b_far) = a.chunk(2, -1), b.chunk(2, -1)
    intersection = _area(a_near.maximum(b_near), a_far.minimum(b_far))
    return intersection, _area(a_near, a_far) + _area(b_near, b_far) - intersection


def giou_loss(predicted: Tensor, boxes: Tensor) -> Tensor:
    """(P, 4) each -> (P,). torchvision's has ten boolean indexings, each of which waits for a GPU."""
    intersection, union = _overlap(predicted, boxes)
    hull = _area(predicted[:, :2].minimum(boxes[:, :2]), predicted[:, 2:].maximum(boxes[:, 2:]))
    return 1 - intersection / (union + 1e-7) + (hull - union) / (hull + 1e-7)


def _nearest(anchors: Tensor, level_sizes: Sequence[int], boxes: Tensor, count: int) -> Tensor:
    distances = (_centres(anchors)[None] - _centres(boxes)[:, None]).square().sum(-1).sqrt()
    nearest, start = [], 0
    for level in distances.split(list(level_sizes), 1):
        nearest.append(start + level.topk(min(count, level.shape[1]), largest=False)[1])
        start += level.shape[1]
    return torch.cat(nearest, 1)


def assign(anchors: Tensor, level_sizes: Sequence[int], images: Sequence[Tensor], candidates: int) -> Tensor:
    """Anchors (A, 4), level by level, and N images' boxes (G, 4) -> each anchor's box (N, A), or -1 for none.

    A box takes the nearest `candidates` of each level, and keeps those centred inside it whose IoU is at
    least the candidates' mean plus their standard deviation. An anchor that several boxes keep goes to the
    highest IoU.
    """
    boxes, size = torch.cat(list(images)), len(images) * len(anchors)
    index = torch.full((size,), -1, device=anchors.device)
    if len(boxes):
        places = torch.tensor([(image, box) for image, own in enumerate(images) for box in range(len(own))])
        image, box = places.to(anchors.device, non_blocking=True)[:, :, None].unbind(1)
        nearest = torch.cat(
            [_nearest(anchors, level_sizes, x, candidates) for x in boxes.split(BOXES_AT_ONCE)]
        )
        ious = torch.div(*_overlap(boxes[:, None], anchors[nearest]))
        inside = _distances_to_sides(anchors[nearest], boxes[:, None]).amin(-1) > 0.01
        kept = inside & (ious >= ious.mean(1, keepdim=True) + ious.std(1, keepdim=True))
        slots = image * len(anchors) + nearest
        best = ious.new_zeros(size).scatter_reduce_(0, slots.flatten(), (ious * kept).flatten(), "amax")
        winners = box.where(kept & (ious == best[slots]), len(boxes))
        index.scatter_reduce_(0, slots.flatten(), winners.flatten(), "amin", include_self=False)
        index = index.where(index < len(boxes), -1)
    return index.view(len(images), -1)


def centerness(anchors: Tensor, boxes: Tensor) -> Tensor:
    """(P, 4) each -> (P,): 1 at a box's centre, and 0 at its edge."""
    sides = _distances_to_sides(anchors, boxes).unflatten(1, (2, 2))
    return (sides.amin(1) / sides.amax(1)).prod(1).sqrt()
