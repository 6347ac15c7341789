"""Detectron2's region proposal network, changed where MMDetection's recipe differs."""

from collections.abc import Sequence

import torch
from detectron2.modeling.proposal_generator import rpn
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor

from d2necks.layers import at_least_float32
from d2necks.modeling.heads.anchors import Anchors, box_coder
from d2necks.modeling.heads.matcher import RescueMatcher


class _Head(rpn.StandardRPNHead):
    """Its outputs are float32, and so are the losses and the boxes made from them."""

    def forward(self, features: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        logits, deltas = super().forward(features)
        return [at_least_float32(x) for x in logits], [at_least_float32(x) for x in deltas]


class RPN(rpn.RPN):
    """Reads the maps `p{level}`, with anchors of `anchor_scale` strides. Pairs are (training, test).

    With `inside_only`, anchors that cross the image's border are not trained on. `box_loss_beta` is that of
    the smooth L1 loss.
    """

    def __init__(
        self,
        channels: int = 256,
        levels: Sequence[int] = (2, 3, 4, 5, 6),
        anchor_scale: float = 8.0,
        aspect_ratios: Sequence[float] = (0.5, 1.0, 2.0),
        negative_iou: float = 0.3,
        positive_iou: float = 0.7,
        batch_size_per_image: int = 256,
        positive_fraction: float = 0.5,
        pre_nms_topk: Sequence[int] = (2000, 1000),
        post_nms_topk: Sequence[int] = (1000, 1000),
        nms_threshold: float = 0.7,
        inside_only: bool = False,
        box_loss_beta: float = 0.0,
    ) -> None:
        super().__init__(
            in_features=[f"p{level}" for level in levels],
            head=_Head(in_channels=channels, num_anchors=len(aspect_ratios)),
            anchor_generator=Anchors([2**level for level in levels], anchor_scale, aspect_ratios),
            anchor_matcher=RescueMatcher(negative_iou, positive_iou, rescue_floor=negative_iou),
            box2box_transform=box_coder([1.0] * 4),
            batch_size_per_image=batch_size_per_image,
            positive_fraction=positive_fraction,
            pre_nms_topk=pre_nms_topk,
            post_nms_topk=post_nms_topk,
            nms_thresh=nms_threshold,
            smooth_l1_beta=box_loss_beta,
        )
        self.inside_only = inside_only

    @torch.no_grad()
    def label_and_sample_anchors(
        self, anchors: list[Boxes], gt_instances: list[Instances]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """As in Detectron2, but anchors in the batch's padding are ignored."""
        every = Boxes.cat(anchors).tensor
        all_labels, all_boxes = [], []
        for target in gt_instances:
            counted = self.anchor_generator.counted(every, target.image_size)
            if self.inside_only:
                height, width = target.image_size
                counted &= (every[:, :2] >= 0).all(1) & (every[:, 2] < width) & (every[:, 3] < height)
            matches, labels = self.anchor_matcher(pairwise_iou(target.gt_boxes, Boxes(every)) * counted)
            all_labels.append(self._subsample_labels(labels.where(counted, -1)))
            all_boxes.append(target.gt_boxes.tensor[matches] if len(target) else torch.zeros_like(every))
        return all_labels, all_boxes

    def losses(
        self,
        anchors: list[Boxes],
        logits: list[Tensor],
        labels: list[Tensor],
        deltas: list[Tensor],
        boxes: list[Tensor],
    ) -> dict[str, Tensor]:
        """As in Detectron2, but divided by the number of anchors that were really sampled.

        An image with no positive anchor counts as having one, and likewise for negative ones.
        """
        sampled = sum((torch.stack(labels) == label).sum(1).clamp(min=1).sum() for label in (0, 1))
        factor = self.batch_size_per_image * len(labels) / sampled
        return {
            name: loss * factor
            for name, loss in super().losses(anchors, logits, labels, deltas, boxes).items()
        }
