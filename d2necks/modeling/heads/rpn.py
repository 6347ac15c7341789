"""Detectron2's region proposal network, changed where MMDetection's recipe differs."""

from collections.abc import Sequence

import torch
from detectron2.modeling.proposal_generator import rpn
from detectron2.structures import Boxes, ImageList, Instances, pairwise_iou
from detectron2.utils.events import get_event_storage
from torch import Tensor
from torch.nn import functional as F

from d2necks.layers import at_least_float32, full_precision
from d2necks.modeling.heads.anchors import Anchors, box_coder
from d2necks.modeling.heads.dense import in_batch, per_anchor
from d2necks.modeling.heads.matcher import RescueMatcher


def _patches(x: Tensor, image: Tensor, position: Tensor) -> Tensor:
    """A map (N, C, H, W) -> the zero-padded 3x3 round each of P places in it, as (P, C, 3, 3)."""
    _, channels, height, width = x.shape
    steps = torch.arange(-1, 2, device=x.device)
    rows = (position // width)[:, None, None] + steps[:, None]
    columns = (position % width)[:, None, None] + steps
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    index = ((image[:, None, None] * height + rows) * width + columns) * inside
    pixels = x.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, index.flatten())
    return (pixels.view(-1, 3, 3, channels) * inside[..., None]).permute(0, 3, 1, 2)


class _Head(rpn.StandardRPNHead):
    def at(self, maps: list[Tensor], image: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor]:
        """The logits (P,) and deltas (P, 4) of only these anchors, which must be in rising order.

        A few hundred anchors have a loss. Through the whole maps, its gradient would cost twice the head.
        """
        kinds, patches = self.objectness_logits.out_channels, []
        position, kind = anchor // kinds, anchor % kinds
        for x in maps:
            area = x.shape[2] * x.shape[3]
            (here,) = ((position >= 0) & (position < area)).nonzero(as_tuple=True)
            patches.append(_patches(x, image[here], position[here]))
            position = position - area
        with full_precision(anchor):
            hidden = F.conv2d(at_least_float32(torch.cat(patches)), self.conv.weight, self.conv.bias).relu()
            logits, deltas = self.objectness_logits(hidden), self.anchor_deltas(hidden)
        each = torch.arange(len(kind), device=kind.device)
        return logits.flatten(1)[each, kind], deltas.flatten(1).unflatten(1, (-1, 4))[each, kind]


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

    def forward(
        self, images: ImageList, features: dict[str, Tensor], targets: list[Instances] | None = None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """Each image's proposals, and with `targets` the losses."""
        maps = [features[name] for name in self.in_features]
        anchors = self.anchor_generator(maps)
        losses = {} if targets is None else self._losses(maps, Boxes.cat(anchors).tensor, targets)
        with torch.no_grad():
            logits, deltas = self.rpn_head(maps)
            logits, deltas = [per_anchor(x, 1)[..., 0] for x in logits], [per_anchor(x, 4) for x in deltas]
        return self.predict_proposals(anchors, logits, deltas, images.image_sizes), losses

    def _sample(self, anchors: Tensor, target: Instances) -> tuple[Tensor, Tensor]:
        """Each anchor's box and label: 1, 0, or -1 if it is not trained on, as in the batch's padding."""
        counted = self.anchor_generator.counted(anchors, target.image_size)
        if self.inside_only:
            height, width = target.image_size
            counted &= (anchors[:, :2] >= 0).all(1) & (anchors[:, 2] < width) & (anchors[:, 3] < height)
        matches, labels = self.anchor_matcher(pairwise_iou(target.gt_boxes, Boxes(anchors)) * counted)
        return matches, self._subsample_labels(labels.where(counted, -1))

    def _losses(self, maps: list[Tensor], anchors: Tensor, targets: list[Instances]) -> dict[str, Tensor]:
        """As in Detectron2, but divided by the number of anchors that were really sampled.

        An image with no positive anchor counts as having one, and likewise for negative ones.
        """
        matches, labels = map(torch.stack, zip(*(self._sample(anchors, x) for x in targets), strict=True))
        anchor, image = (labels.T >= 0).nonzero(as_tuple=True)
        logits, deltas = self.rpn_head.at(maps, image, anchor)
        positive = labels[image, anchor] == 1
        chosen = in_batch(targets, image, matches[image, anchor])[positive]
        boxes = Boxes.cat([x.gt_boxes for x in targets]).tensor[chosen]
        wanted = self.box2box_transform.get_deltas(anchors[anchor[positive]], boxes)
        counts = torch.stack([(labels == label).sum(1) for label in (0, 1)])
        for name, count in zip(("neg", "pos"), counts.float().mean(1).tolist(), strict=True):
            get_event_storage().put_scalar(f"rpn/num_{name}_anchors", count)
        totals = {
            "loss_rpn_cls": F.binary_cross_entropy_with_logits(
                logits, positive.to(logits.dtype), reduction="sum"
            ),
            "loss_rpn_loc": F.smooth_l1_loss(
                deltas[positive], wanted, reduction="sum", beta=self.smooth_l1_beta
            ),
        }
        return {name: total / counts.clamp(min=1).sum() for name, total in totals.items()}
