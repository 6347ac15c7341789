"""One stage of an R-CNN: choosing its RoIs, and its box head."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.roi_heads import FastRCNNConvFCHead, FastRCNNOutputLayers
from detectron2.modeling.sampling import subsample_labels
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor, nn

from d2necks.layers import at_least_float32, full_precision
from d2necks.modeling.heads.matcher import RescueMatcher


@dataclass(frozen=True)
class Sampler:
    """Draws an image's RoIs from its proposals and its true boxes."""

    num_classes: int
    positive_iou: float
    rescue: bool
    count: int
    positive_fraction: float

    @torch.no_grad()
    def __call__(self, proposals: Boxes, target: Instances) -> Instances:
        """Positives first. Besides Detectron2's fields: `gt_index`, and `is_gt` for the true boxes."""
        iou, truths = self.positive_iou, len(target)
        matcher = RescueMatcher(iou, iou, iou) if self.rescue else Matcher([iou], [0, 1])
        index, labels = matcher(pairwise_iou(target.gt_boxes, proposals))
        index = torch.cat([torch.arange(truths, device=index.device), index])
        labels = torch.cat([labels.new_ones(truths), labels])
        drawn = subsample_labels(labels, self.count, self.positive_fraction, 0)
        chosen = torch.cat([part.sort()[0] for part in drawn])
        rois = Instances(target.image_size, gt_index=index[chosen], is_gt=chosen < truths)
        rois.proposal_boxes = Boxes.cat([target.gt_boxes, proposals])[chosen]
        rois.gt_classes = torch.full_like(chosen, self.num_classes)
        rois.gt_classes[: len(drawn[0])] = target.gt_classes[rois.gt_index[: len(drawn[0])]]
        if truths:
            rois.gt_boxes = target.gt_boxes[rois.gt_index]
        return rois


def box_head(channels: int, resolution: int, fc_dims: Sequence[int]) -> FastRCNNConvFCHead:
    pooled = ShapeSpec(channels=channels, height=resolution, width=resolution)
    head = FastRCNNConvFCHead(pooled, conv_dims=[], fc_dims=list(fc_dims))
    for layer in head.fcs:
        nn.init.xavier_uniform_(layer.weight)
    return head


class BoxPredictor(FastRCNNOutputLayers):
    """Runs in float32, and so do the losses, scores and boxes made from it."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with full_precision(x):
            return super().forward(at_least_float32(x))

    def move(self, boxes: Sequence[Boxes], deltas: Tensor) -> tuple[Tensor, ...]:
        """Each image's boxes (R, 4 K), with K = 1 if the classes share one box."""
        moved = self.box2box_transform.apply_deltas(deltas.detach(), torch.cat([b.tensor for b in boxes]))
        return moved.split([b.tensor.shape[0] for b in boxes])

    def refine(self, boxes: Sequence[Boxes], deltas: Tensor, sizes: Sequence[tuple[int, int]]) -> list[Boxes]:
        """The next stage's proposals, within their images."""
        refined = []
        for moved, (height, width) in zip(self.move(boxes, deltas), sizes, strict=True):
            # Boxes.clip would read the values, which a count of the operations does not have.
            sides = [x.clamp(0, limit) for x, limit in zip(moved.unbind(1), (width, height) * 2, strict=True)]
            refined.append(Boxes(torch.stack(sides, 1)))
        return refined
