"""The RetinaNet head (Lin et al., 2017)."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.structures import Instances
from torch import Tensor
from torchvision.ops import box_iou

from d2necks.modeling.heads.anchors import Anchors
from d2necks.modeling.heads.dense import Assignment, DenseHead
from d2necks.modeling.heads.matcher import RescueMatcher


class RetinaNetHead(DenseHead):
    """Anchors of three sizes from `anchor_scale` strides up. The other arguments are `DenseHead`'s."""

    def __init__(
        self,
        *,
        strides: Sequence[int] = (8, 16, 32, 64, 128),
        anchor_scale: float = 4.0,
        aspect_ratios: Sequence[float] = (0.5, 1.0, 2.0),
        box_stds: Sequence[float] = (1.0, 1.0, 1.0, 1.0),
        **kwargs: Any,
    ) -> None:
        anchors = Anchors(strides, anchor_scale, aspect_ratios, octaves=3)
        super().__init__(anchors, box_stds, group_norm=False, **kwargs)
        self.matcher = RescueMatcher(negative=0.4, positive=0.5, rescue_floor=0.0)
        self.reset_parameters()

    def compare(
        self, anchor_levels: list[Tensor], outputs: list[Tensor], targets: list[Instances]
    ) -> dict[str, Tensor]:
        logits, deltas = outputs
        anchors = torch.cat(anchor_levels)
        matched = Assignment.of([self._match(anchors, target) for target in targets], targets)
        wanted = self.box_coder.get_deltas(anchors[matched.positive[1]], matched.boxes)
        return {
            "loss_cls": matched.focal_loss(logits) / matched.normaliser,
            "loss_box_reg": (deltas[matched.positive] - wanted).abs().sum() / matched.normaliser,
        }

    def _match(self, anchors: Tensor, target: Instances) -> tuple[Tensor, Tensor]:
        counted = self.anchor_generator.counted(anchors, target.image_size)
        index, labels = self.matcher(box_iou(target.gt_boxes.tensor, anchors) * counted)
        return counted & (labels >= 0), index.where(labels == 1, -1)
