"""The FreeAnchor head (Zhang et al., 2019): RetinaNet's network, in which each box learns its anchors."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou

from d2necks.modeling.heads.dense import background_loss
from d2necks.modeling.heads.retinanet import RetinaNetHead

TINY = 1e-12


class FreeAnchorHead(RetinaNetHead):
    """Each box has a bag of the `bag_size` anchors that overlap it most.

    The losses work on logarithms, so a saturated score still has a gradient. The other arguments are those
    of `RetinaNetHead`.
    """

    def __init__(
        self,
        *,
        box_stds: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
        bag_size: int = 50,
        match_iou: float = 0.6,
        alpha: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(box_stds=box_stds, **kwargs)
        self.bag_size = bag_size
        self.match_iou = match_iou
        self.alpha = alpha

    def compare(
        self, anchor_levels: list[Tensor], outputs: list[Tensor], targets: list[Instances]
    ) -> dict[str, Tensor]:
        anchors = torch.cat(anchor_levels)
        images = list(zip(*outputs, targets, strict=True))
        positive = torch.cat([self._bag_losses(anchors, *image) for image in images])
        negative = torch.stack([self._background_loss(anchors, *image) for image in images])
        return {
            "loss_positive_bag": self.alpha * positive.sum() / max(1, len(positive)),
            "loss_negative_bag": (1 - self.alpha) * negative.sum() / max(1, self.bag_size * len(positive)),
        }

    def _bag_losses(self, anchors: Tensor, logits: Tensor, deltas: Tensor, target: Instances) -> Tensor:
        """(G,): minus the log of each bag's mean likelihood p, under weights of 1 / (1 - p)."""
        boxes = target.gt_boxes.tensor
        bags = box_iou(boxes, anchors).topk(self.bag_size, sorted=False)[1]
        wanted = self.box_coder.get_deltas(anchors[bags.flatten()], boxes.repeat_interleave(self.bag_size, 0))
        errors = F.smooth_l1_loss(deltas[bags], wanted.view(*bags.shape, 4), reduction="none", beta=0.11)
        log_p = F.logsigmoid(logits[bags, target.gt_classes[:, None]]) - 0.75 * errors.sum(2)
        log_weights = -(-log_p.expm1()).clamp(min=TINY).log()
        return -(log_weights.log_softmax(1) + log_p).logsumexp(1)

    def _background_loss(self, anchors: Tensor, logits: Tensor, deltas: Tensor, target: Instances) -> Tensor:
        """A focal loss on each score, less the share that a well-placed box of that class excuses."""
        with torch.no_grad():
            ious = box_iou(target.gt_boxes.tensor, self.box_coder.apply_deltas(deltas, anchors))
            above = (ious - self.match_iou).clamp(min=0)
            ramps = (above / above.amax(1, keepdim=True).clamp(min=TINY)).T.to(logits.dtype)
            classes = target.gt_classes.expand_as(ramps)
            excused = torch.zeros_like(logits).scatter_reduce_(1, classes, ramps, "amax")
            where = excused.nonzero(as_tuple=True)
        rest = (logits[where].sigmoid() * (1 - excused[where])).clamp(max=1 - 1e-7)
        return background_loss(logits).index_put(where, -rest.square() * (-rest).log1p()).sum()
