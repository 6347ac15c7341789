"""HTC's semantic branch: a segmentation of the whole image, whose features are added to each RoI's."""

import torch
from detectron2.structures import Boxes
from torch import Tensor, nn
from torch.nn import functional as F

from d2necks.layers import at_least_float32, resize_like
from d2necks.modeling.heads.mask import RESOLUTION
from d2necks.modeling.heads.pooling import Pooler, poolable

IGNORED = 255
"""The label of padding, and of pixels with no class."""
LEVEL = 3
STRIDE = 2**LEVEL
LABELS = "semantic_labels"
"""The key, among the features, of a training batch's labels (N, H, W)."""


class SemanticBranch(nn.Module):
    """Fuses P2 to P6 at the size of P3."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(channels, channels, 1) for _ in range(5))
        self.convs = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(4))
        self.embedding = nn.Conv2d(channels, channels, 1)
        self.logits = nn.Conv2d(channels, classes, 1)
        self.pooler = Pooler(RESOLUTION, [LEVEL])
        for name, parameter in self.named_parameters():
            if name.endswith("weight"):
                nn.init.kaiming_normal_(parameter, mode="fan_out")
            else:
                nn.init.zeros_(parameter)

    def forward(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        levels = [
            lateral(resize_like(features[f"p{level}"], features["p3"], "bilinear", align_corners=True)).relu()
            for level, lateral in enumerate(self.laterals, 2)
        ]
        x = torch.stack(levels).sum(0)
        for conv in self.convs:
            x = conv(x).relu()
        return {"semantic": x, "semantic_embedding": poolable(self.embedding(x).relu())}

    def pool(self, features: dict[str, Tensor], boxes: list[Boxes], like: Tensor) -> Tensor:
        pooled = self.pooler([features["semantic_embedding"]], boxes)
        return F.adaptive_avg_pool2d(pooled, int(like.shape[2]))

    def loss(self, features: dict[str, Tensor]) -> Tensor:
        """Ignored pixels count in the divisor."""
        logits = at_least_float32(self.logits(features["semantic"]))
        labels = features[LABELS][:, ::STRIDE, ::STRIDE].long()
        return 0.2 * F.cross_entropy(logits, labels, ignore_index=IGNORED, reduction="none").mean()
