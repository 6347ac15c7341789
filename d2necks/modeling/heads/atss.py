"""The ATSS head (Zhang et al., 2020)."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

from d2necks.modeling.heads.anchors import Anchors, padded_size
from d2necks.modeling.heads.atss_targets import assign, centerness, giou_loss
from d2necks.modeling.heads.dense import Assignment, DenseHead, per_anchor
from d2necks.modeling.ranks import mean_across_ranks


class ATSSHead(DenseHead):
    """One square anchor of `anchor_scale` strides at each position. The other arguments are `DenseHead`'s.

    A detection's score is its class probability times its centre-ness. `score_threshold` and
    `topk_per_level` look at the class probability alone.
    """

    def __init__(
        self,
        *,
        strides: Sequence[int] = (8, 16, 32, 64, 128),
        anchor_scale: float = 8.0,
        box_stds: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
        candidates: int = 9,
        box_loss_weight: float = 2.0,
        nms_threshold: float = 0.6,
        **kwargs: Any,
    ) -> None:
        anchors = Anchors(strides, anchor_scale, [1.0])
        super().__init__(anchors, box_stds, group_norm=True, nms_threshold=nms_threshold, **kwargs)
        self.candidates = candidates
        self.box_loss_weight = box_loss_weight
        self.centerness = nn.Conv2d(self.bbox_pred.in_channels, 1, 3, padding=1)
        self.scales = nn.Parameter(torch.ones(len(strides)))
        self.reset_parameters()

    def locate(self, level: int, features: Tensor) -> tuple[Tensor, ...]:
        (deltas,) = super().locate(level, features)
        return deltas * self.scales[level], per_anchor(self.centerness(features), 1)[..., 0]

    def compare(
        self, anchor_levels: list[Tensor], outputs: list[Tensor], targets: list[Instances]
    ) -> dict[str, Tensor]:
        logits, deltas, centre_logits = outputs
        matched = Assignment.of(self._match(anchor_levels, targets), targets)
        anchors = torch.cat(anchor_levels)[matched.positive[1]]
        weights = centerness(anchors, matched.boxes).to(logits.dtype)
        predicted = self.box_coder.apply_deltas(deltas[matched.positive], anchors)
        box_loss = (giou_loss(predicted, matched.boxes) * weights).sum()
        centre_loss = F.binary_cross_entropy_with_logits(
            centre_logits[matched.positive], weights, reduction="sum"
        )
        totals = torch.stack([matched.normaliser.to(weights.dtype), weights.sum()])
        positives, total_weight = mean_across_ranks(totals).clamp(min=1)
        return {
            "loss_cls": matched.focal_loss(logits) / positives,
            "loss_box_reg": self.box_loss_weight * box_loss / total_weight,
            "loss_centerness": centre_loss / positives,
        }

    def _match(self, anchor_levels: list[Tensor], targets: list[Instances]) -> list[tuple[Tensor, Tensor]]:
        """Images of one padded size have the same anchors, and are matched together."""
        anchors = torch.cat(anchor_levels)
        matches: dict[int, tuple[Tensor, Tensor]] = {}
        sizes = [padded_size(x.image_size, self.anchor_generator.pad_multiple) for x in targets]
        for size in set(sizes):
            group = [image for image, own in enumerate(sizes) if own == size]
            counted = self.anchor_generator.counted(anchors, size)
            known = counted.cpu()
            usable = known.nonzero()[:, 0].to(anchors.device, non_blocking=True)
            level_sizes = [int(level.sum()) for level in known.split(list(map(len, anchor_levels)))]
            boxes = [targets[image].gt_boxes.tensor for image in group]
            indices = usable.new_full((len(group), len(anchors)), -1)
            indices[:, usable] = assign(anchors[usable], level_sizes, boxes, self.candidates)
            matches |= {image: (counted, index) for image, index in zip(group, indices, strict=True)}
        return [matches[image] for image in range(len(targets))]
