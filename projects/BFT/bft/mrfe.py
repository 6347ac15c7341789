"""The multiple receptive fields feature extractor, Section 3.1."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from d2necks.layers import Stage, at_least_float32, full_precision

DILATIONS = ((1, 2, 5, 7), (1, 5, 7, 9), (1, 7, 9, 11), (1, 9, 11, 13), (1, 11, 13, 15))
"""Table 1, fine to coarse."""


class DilatedDepthwise(nn.Conv2d):
    """A dilated depthwise 3x3 convolution that stays out of half precision on a CPU.

    There, in bfloat16 with channels-last, torch 2.10 returns wrong weight gradients and raises nothing.
    """

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__(
            channels, channels, 3, padding=dilation, dilation=dilation, groups=channels, bias=False
        )

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type != "cpu":
            return super().forward(x)
        with full_precision(x):
            return super().forward(at_least_float32(x)).to(x.dtype)


class ReceptiveFields(nn.Module):
    """One level: a group of channels for each dilation, then a 1x1 convolution across the groups."""

    def __init__(self, channels: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(DilatedDepthwise(channels // len(dilations), d) for d in dilations)
        self.mix = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        """(N, C, H, W) -> (N, C, H, W)."""
        groups = x.chunk(len(self.branches), 1)
        return self.mix(torch.cat([conv(g) for conv, g in zip(self.branches, groups, strict=True)], 1))


class FieldExtractor(Stage):
    """Gives every level several receptive fields. `dilations` has one row for each level."""

    def __init__(self, channels: int, dilations: Sequence[Sequence[int]], identity_start: bool) -> None:
        super().__init__(channels, len(dilations), identity_start)
        self.levels = nn.ModuleList(ReceptiveFields(channels, row) for row in dilations)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [self.blend(level, x, self.levels[level](x)) for level, x in enumerate(maps)]
