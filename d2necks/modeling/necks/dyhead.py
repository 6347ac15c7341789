"""The dynamic head (Dai et al., 2021): attention over scale, space and task."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from d2necks.layers import Refiner, resize_like
from d2necks.modeling.deformable import deform, offset_conv, split_offsets


class Branch(nn.Module):
    """A modulated deformable 3x3, and a norm."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, stride, 1, bias=False)
        self.norm = nn.GroupNorm(math.gcd(16, channels // 2), channels)

    def forward(self, x: Tensor, offsets: Tensor, modulation: Tensor) -> Tensor:
        return self.norm(deform(self.conv, x, offsets, modulation))


class DynamicReLU(nn.Module):
    """The larger of two lines, whose slopes and intercepts come from the map's means."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(channels, channels // 4, 1)
        self.excite = nn.Conv2d(channels // 4, 4 * channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.squeeze(x.mean((2, 3), keepdim=True)).relu()
        a1, b1, a2, b2 = (F.hardsigmoid(self.excite(hidden)) - 0.5).chunk(4, 1)
        return torch.maximum(x * (2 * a1 + 1) + b1, x * (2 * a2) + b2)


class DynamicBlock(nn.Module):
    def __init__(self, channels: int, aligned_offsets: bool) -> None:
        super().__init__()
        self.aligned_offsets = aligned_offsets
        self.coarser, self.same, self.finer = (Branch(channels, stride) for stride in (1, 1, 2))
        self.scale = nn.Conv2d(channels, 1, 1)
        self.task = DynamicReLU(channels)
        for conv in (self.scale, self.task.squeeze, self.task.excite):
            for name, parameter in conv.named_parameters():
                nn.init.normal_(parameter, std=0.01 if name == "weight" else 0.0)
        self.offsets = offset_conv(channels, 1, modulated=True)

    def _for_coarser(self, field: Tensor, coarser: Tensor) -> Tensor:
        """A level's offsets or modulations, at the size of the level above."""
        if self.aligned_offsets:
            return resize_like(field, coarser)
        shape = (*field.shape[:2], *coarser.shape[2:])
        return field.flatten(1)[:, : math.prod(shape[1:])].reshape(shape)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        outputs = []
        for level, x in enumerate(maps):
            fields = [field for field in split_offsets(self.offsets(x)) if field is not None]
            branches = [self.same(x, *fields)]
            if level > 0:
                branches.append(self.finer(maps[level - 1], *fields))
            for coarser in maps[level + 1 : level + 2]:
                sampled = self.coarser(coarser, *(self._for_coarser(field, coarser) for field in fields))
                branches.append(resize_like(sampled, x, "bilinear", align_corners=True))
            weighted = [y * F.hardsigmoid(self.scale(y.mean((2, 3), keepdim=True)).relu()) for y in branches]
            outputs.append(self.task(torch.stack(weighted).mean(0)))
        return outputs


class DyHead(Refiner):
    """Follows a pyramid. A one-stage head then needs no towers.

    The authors' code and MMDetection hand a level's offsets to the smaller map above it, whose operator reads
    the start of their buffer. The published AP and weights come from that, so it is the default.
    `aligned_offsets` resizes the offsets instead.
    """

    def __init__(
        self, channels: int = 256, levels: int = 5, blocks: int = 6, aligned_offsets: bool = False
    ) -> None:
        super().__init__(channels, levels, [DynamicBlock(channels, aligned_offsets) for _ in range(blocks)])
