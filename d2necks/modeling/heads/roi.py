"""The second stage of Faster and Mask R-CNN, from Detectron2's parts and with MMDetection's recipe."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from d2necks.modeling.heads import mask
from d2necks.modeling.heads.anchors import box_coder
from d2necks.modeling.heads.pooling import Pooler, poolable
from d2necks.modeling.heads.roi_stage import BoxPredictor, Sampler, box_head

Features = dict[str, Tensor]


class RoIHeads(nn.Module):
    """What R-CNNs of one stage and of several share.

    Args:
        levels: the maps `p{level}` are pooled.
        resolution, fc_dims: of the box head.
        batch_size_per_image, positive_fraction: of the RoIs that are trained on.
        masks: predict masks too.
        rescue: a box's best proposal is regressed to it, even if it overlaps another box more.
    """

    def __init__(
        self,
        *,
        num_classes: int,
        channels: int = 256,
        levels: Sequence[int] = (2, 3, 4, 5),
        resolution: int = 7,
        fc_dims: Sequence[int] = (1024, 1024),
        batch_size_per_image: int = 512,
        positive_fraction: float = 0.25,
        score_threshold: float = 0.05,
        nms_threshold: float = 0.5,
        masks: bool = False,
        rescue: bool = False,
    ) -> None:
        super().__init__()
        self.num_classes, self.channels, self.levels, self.masks = num_classes, channels, tuple(levels), masks
        self.score_threshold, self.nms_threshold = score_threshold, nms_threshold
        self.box_pooler = Pooler(resolution, levels)
        self.mask_pooler = Pooler(mask.RESOLUTION, levels)
        self.new_box_head = partial(box_head, channels, resolution, fc_dims)
        self.new_sampler = partial(
            Sampler,
            num_classes,
            rescue=rescue,
            count=batch_size_per_image,
            positive_fraction=positive_fraction,
        )

    def prepare(self, features: Features) -> Features:
        """The maps that are pooled."""
        return {f"roi{level}": poolable(features[f"p{level}"]) for level in self.levels}

    def pool(self, pooler: Pooler, features: Features, boxes: list[Boxes]) -> Tensor:
        return pooler([features[f"roi{level}"] for level in self.levels], boxes)

    def losses(
        self, features: Features, proposals: list[Boxes], targets: list[Instances]
    ) -> dict[str, Tensor]:
        raise NotImplementedError

    def classify(
        self, features: Features, proposals: list[Boxes], sizes: list[tuple[int, int]]
    ) -> tuple[Sequence[Tensor], Tensor]:
        """Each image's boxes (R, 4 K) or (R, 4), and the probabilities of all (sum of R, K + 1)."""
        raise NotImplementedError

    def mask_logits(self, pooled: Tensor, classes: Tensor, stage: int | None = None) -> list[Tensor]:
        """(R, 28, 28) from one stage's mask head, or from every stage's."""
        raise NotImplementedError

    def detect(
        self, features: Features, proposals: list[Boxes], sizes: list[tuple[int, int]]
    ) -> list[Instances]:
        boxes, probabilities = self.classify(features, proposals, sizes)
        scores = probabilities.split([b.shape[0] for b in boxes])
        return fast_rcnn_inference(boxes, scores, sizes, self.score_threshold, self.nms_threshold, -1)[0]

    def segment(self, features: Features, found: list[Instances]) -> Sequence[Tensor]:
        """Each image's mask probabilities (R, 28, 28), within its boxes: the mean over the stages."""
        pooled = self.pool(self.mask_pooler, features, [x.pred_boxes for x in found])
        stages = self.mask_logits(pooled, torch.cat([x.pred_classes for x in found]))
        return torch.stack(stages).sigmoid().mean(0).split([x.scores.shape[0] for x in found])

    def mask_loss(
        self, features: Features, rois: list[Instances], targets: list[Instances], stage: int = 0
    ) -> Tensor:
        positives = [x[x.gt_classes < self.num_classes] for x in rois]
        pooled = self.pool(self.mask_pooler, features, [x.proposal_boxes for x in positives])
        (logits,) = self.mask_logits(pooled, torch.cat([x.gt_classes for x in positives]), stage)
        return mask.mask_loss(logits, positives, targets)


class BoxHeads(RoIHeads):
    """One stage, with a box for each class. The other arguments are those of `RoIHeads`."""

    def __init__(
        self, *, positive_iou: float = 0.5, box_stds: Sequence[float] = (0.1, 0.1, 0.2, 0.2), **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.sampler = self.new_sampler(positive_iou)
        self.box_head = self.new_box_head()
        self.box_predictor = BoxPredictor(
            self.box_head.output_shape, box2box_transform=box_coder(box_stds), num_classes=self.num_classes
        )
        if self.masks:
            self.mask_head = mask.MaskHead(self.num_classes, self.channels)

    def _predict(self, features: Features, boxes: list[Boxes]) -> tuple[Tensor, Tensor]:
        return self.box_predictor(self.box_head(self.pool(self.box_pooler, features, boxes)))

    def losses(
        self, features: Features, proposals: list[Boxes], targets: list[Instances]
    ) -> dict[str, Tensor]:
        rois = list(map(self.sampler, proposals, targets))
        losses = self.box_predictor.losses(self._predict(features, [x.proposal_boxes for x in rois]), rois)
        if self.masks:
            losses["loss_mask"] = self.mask_loss(features, rois, targets)
        return losses

    def classify(
        self, features: Features, proposals: list[Boxes], sizes: list[tuple[int, int]]
    ) -> tuple[Sequence[Tensor], Tensor]:
        logits, deltas = self._predict(features, proposals)
        return self.box_predictor.move(proposals, deltas), logits.softmax(1)

    def mask_logits(self, pooled: Tensor, classes: Tensor, stage: int | None = None) -> list[Tensor]:
        return [self.mask_head.logits(self.mask_head.features(pooled, None), classes)]
