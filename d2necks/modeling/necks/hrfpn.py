"""The neck of HRNet (Sun et al., 2019): one map at the finest size, pooled into a pyramid."""

from collections.abc import Mapping, Sequence

import torch
from fvcore.nn.weight_init import c2_xavier_fill
from torch import Tensor, nn
from torch.nn import functional as F

from d2necks.layers import Neck, resize_like


class HRFPN(Neck):
    """Gives five levels, from the finest input's stride times `stride` (2 for P3-P7 from C2-C5)."""

    def __init__(self, in_channels: Sequence[int], out_channels: int = 256, stride: int = 1) -> None:
        super().__init__(in_channels, out_channels)
        self.stride = stride
        self.reduction = nn.Conv2d(sum(in_channels), out_channels, 1)
        self.outputs = nn.ModuleList(nn.Conv2d(out_channels, out_channels, 3, stride, 1) for _ in range(5))
        for conv in (self.reduction, *self.outputs):
            c2_xavier_fill(conv)

    def output_strides(self, strides: Mapping[str, int]) -> dict[str, int]:
        return {f"p{level}": 2**level for level in self._levels(min(strides.values()))}

    def _levels(self, finest_stride: int) -> range:
        first = (finest_stride * self.stride).bit_length() - 1
        return range(first, first + len(self.outputs))

    def forward(self, features: Mapping[str, Tensor], image: Tensor | None = None) -> dict[str, Tensor]:
        maps = list(features.values())
        x = self.reduction(torch.cat([resize_like(level, maps[0], "bilinear") for level in maps], 1))
        # The coarsest input has stride 32.
        levels = self._levels(2 ** (6 - len(maps)))
        return {
            f"p{level}": conv(F.avg_pool2d(x, [min(2**index, side) for side in x.shape[2:]]))
            for index, (level, conv) in enumerate(zip(levels, self.outputs, strict=True))
        }
