"""Detectron2's RoI heads for boxes, with MMDetection's initialisation and safe in mixed precision."""

from collections.abc import Sequence

from detectron2.layers import ShapeSpec
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads import FastRCNNConvFCHead, FastRCNNOutputLayers, StandardROIHeads
from detectron2.structures import Boxes
from torch import Tensor, nn

from d2necks.layers import at_least_float32, full_precision


class _Pooler(ROIPooler):
    """Pools in float32: Detectron2 casts the boxes to the maps' dtype, and bfloat16 moves them by pixels."""

    def forward(self, x: list[Tensor], box_lists: list[Boxes]) -> Tensor:
        return super().forward([at_least_float32(level) for level in x], box_lists)


class _Predictor(FastRCNNOutputLayers):
    """Runs in float32, and so do the losses, scores and boxes made from it."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with full_precision(x):
            return super().forward(at_least_float32(x))


class BoxHeads(StandardROIHeads):
    """Faster R-CNN's second stage, on the maps `p{level}`."""

    def __init__(
        self,
        num_classes: int,
        channels: int = 256,
        levels: Sequence[int] = (2, 3, 4, 5),
        resolution: int = 7,
        fc_dims: Sequence[int] = (1024, 1024),
        positive_iou: float = 0.5,
        batch_size_per_image: int = 512,
        positive_fraction: float = 0.25,
        score_threshold: float = 0.05,
        nms_threshold: float = 0.5,
    ) -> None:
        pooled = ShapeSpec(channels=channels, height=resolution, width=resolution)
        head = FastRCNNConvFCHead(pooled, conv_dims=[], fc_dims=list(fc_dims))
        for layer in head.fcs:
            nn.init.xavier_uniform_(layer.weight)
        super().__init__(
            num_classes=num_classes,
            batch_size_per_image=batch_size_per_image,
            positive_fraction=positive_fraction,
            proposal_matcher=Matcher([positive_iou], [0, 1]),
            box_in_features=[f"p{level}" for level in levels],
            box_pooler=_Pooler(resolution, [2.0**-level for level in levels], 0, "ROIAlignV2"),
            box_head=head,
            box_predictor=_Predictor(
                head.output_shape,
                box2box_transform=Box2BoxTransform(weights=(10.0, 10.0, 5.0, 5.0)),
                num_classes=num_classes,
                test_score_thresh=score_threshold,
                test_nms_thresh=nms_threshold,
                test_topk_per_image=-1,  # The detector cuts the list.
            ),
        )
