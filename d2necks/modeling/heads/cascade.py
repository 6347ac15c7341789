"""Cascade R-CNN (Cai and Vasconcelos, 2018), and HTC's changes to its masks (Chen et al., 2019)."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from d2necks.errors import UserError
from d2necks.modeling.heads.anchors import box_coder
from d2necks.modeling.heads.mask import MaskHead
from d2necks.modeling.heads.pooling import Pooler
from d2necks.modeling.heads.roi import Features, RoIHeads
from d2necks.modeling.heads.roi_stage import BoxPredictor
from d2necks.modeling.heads.semantic import SemanticBranch

BOX_STDS = ((0.1, 0.1, 0.2, 0.2), (0.05, 0.05, 0.1, 0.1), (0.033, 0.033, 0.067, 0.067))


class CascadeHeads(RoIHeads):
    """Each stage samples afresh from the boxes that the one before refined, and has its own mask head.

    Args:
        positive_ious, box_stds, stage_weights: one for each stage.
        average_logits: the score is the softmax of the stages' mean logits, not their mean probability.
        interleave: HTC: a stage's mask head trains on the boxes that the stage has refined.
        mask_flow: HTC: each mask head also reads the features of the one before.
        semantic_classes: HTC: those of the semantic branch, or 0 for none.
        The others are those of `RoIHeads`.
    """

    def __init__(
        self,
        *,
        positive_ious: Sequence[float] = (0.5, 0.6, 0.7),
        box_stds: Sequence[Sequence[float]] = BOX_STDS,
        stage_weights: Sequence[float] = (1.0, 0.5, 0.25),
        average_logits: bool = True,
        interleave: bool = False,
        mask_flow: bool = False,
        semantic_classes: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not len(positive_ious) == len(box_stds) == len(stage_weights) > 0:
            raise UserError("positive_ious, box_stds and stage_weights must have one entry for each stage.")
        self.stage_weights = tuple(stage_weights)
        self.average_logits, self.interleave, self.mask_flow = average_logits, interleave, mask_flow
        self.samplers = [self.new_sampler(iou) for iou in positive_ious]
        self.box_head = nn.ModuleList(self.new_box_head() for _ in box_stds)
        self.box_predictor: Any = nn.ModuleList(
            BoxPredictor(
                head.output_shape,
                box2box_transform=box_coder(stds),
                num_classes=self.num_classes,
                cls_agnostic_bbox_reg=True,
                smooth_l1_beta=1.0,
            )
            for head, stds in zip(self.box_head, box_stds, strict=True)
        )
        if self.masks:
            self.mask_head: Any = nn.ModuleList(
                MaskHead(self.num_classes, self.channels, mask_flow and i > 0) for i in range(len(box_stds))
            )
        self.semantic = SemanticBranch(self.channels, semantic_classes) if semantic_classes else None

    def prepare(self, features: Features) -> Features:
        return super().prepare(features) | ({} if self.semantic is None else self.semantic(features))

    def pool(self, pooler: Pooler, features: Features, boxes: list[Boxes]) -> Tensor:
        pooled = super().pool(pooler, features, boxes)
        return pooled if self.semantic is None else pooled + self.semantic.pool(features, boxes, pooled)

    def _predict(self, stage: int, features: Features, boxes: list[Boxes]) -> tuple[Tensor, Tensor]:
        return self.box_predictor[stage](self.box_head[stage](self.pool(self.box_pooler, features, boxes)))

    def losses(
        self, features: Features, proposals: list[Boxes], targets: list[Instances]
    ) -> dict[str, Tensor]:
        losses = {} if self.semantic is None else {"loss_semantic": self.semantic.loss(features)}
        sizes = [target.image_size for target in targets]
        for stage, (sampler, predictor) in enumerate(zip(self.samplers, self.box_predictor, strict=True)):
            rois = list(map(sampler, proposals, targets))
            boxes = [x.proposal_boxes for x in rois]
            logits, deltas = self._predict(stage, features, boxes)
            own = predictor.losses((logits, deltas), rois)
            refined = predictor.refine(boxes, deltas, sizes)
            proposals = [moved[~x.is_gt] for moved, x in zip(refined, rois, strict=True)]
            if self.masks:
                rois = list(map(sampler, proposals, targets)) if self.interleave else rois
                own["loss_mask"] = self.mask_loss(features, rois, targets, stage)
            losses |= {f"{name}_stage{stage}": self.stage_weights[stage] * x for name, x in own.items()}
        return losses

    def classify(
        self, features: Features, proposals: list[Boxes], sizes: list[tuple[int, int]]
    ) -> tuple[Sequence[Tensor], Tensor]:
        stages = []
        for stage, predictor in enumerate(self.box_predictor):
            logits, deltas = self._predict(stage, features, proposals)
            proposals = predictor.refine(proposals, deltas, sizes)
            stages.append(logits)
        every = torch.stack(stages)
        probabilities = every.mean(0).softmax(1) if self.average_logits else every.softmax(2).mean(0)
        return [boxes.tensor for boxes in proposals], probabilities

    def mask_logits(self, pooled: Tensor, classes: Tensor, stage: int | None = None) -> list[Tensor]:
        logits, features = [], None
        for index, head in enumerate(self.mask_head):
            wanted = stage is None or index == stage
            if wanted or (self.mask_flow and index < (stage or 0)):
                features = head.features(pooled, features)
            if wanted:
                logits.append(head.logits(features, classes))
        return logits
