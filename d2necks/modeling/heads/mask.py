"""The mask head of Mask R-CNN (He et al., 2017), and its loss."""

from collections.abc import Sequence

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling.roi_heads import MaskRCNNConvUpsampleHead
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import roi_align

from d2necks.layers import at_least_float32

RESOLUTION = 14
"""Of the pooled features. The masks have twice that."""


class MaskHead(MaskRCNNConvUpsampleHead):
    """With `takes_flow`, it also reads the features of the stage before, as in HTC."""

    def __init__(self, num_classes: int, channels: int, takes_flow: bool = False) -> None:
        pooled = ShapeSpec(channels=channels, height=RESOLUTION, width=RESOLUTION)
        super().__init__(pooled, num_classes=num_classes, conv_dims=[channels] * 5)
        self.flow = nn.Conv2d(channels, channels, 1) if takes_flow else None
        for layer in (self.predictor, self.flow):
            if layer is not None:
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")
                assert layer.bias is not None
                nn.init.zeros_(layer.bias)

    def features(self, pooled: Tensor, earlier: Tensor | None) -> Tensor:
        x = pooled if self.flow is None else pooled + self.flow(earlier).relu()
        for conv in self.conv_norm_relus:
            x = conv(x)
        return x

    def logits(self, features: Tensor, classes: Tensor) -> Tensor:
        """(R, C, S, S) and (R,) -> each RoI's mask for its class (R, 2 S, 2 S), in at least float32."""
        every = self.predictor(self.deconv(features).relu())
        return at_least_float32(every[torch.arange(every.shape[0], device=every.device), classes])


def mask_loss(logits: Tensor, positives: Sequence[Instances], targets: Sequence[Instances]) -> Tensor:
    wanted = []
    for rois, target in zip(positives, targets, strict=True):
        # Detectron2's own cropping would copy a whole mask for each RoI.
        indexed = torch.cat([rois.gt_index[:, None].float(), rois.proposal_boxes.tensor], 1)
        masks = target.gt_masks.tensor[:, None].float()
        wanted.append(roi_align(masks, indexed, 2 * RESOLUTION, aligned=True)[:, 0] >= 0.5)
    total = F.binary_cross_entropy_with_logits(logits, torch.cat(wanted).to(logits.dtype), reduction="sum")
    return total / max(1, logits.numel())
