"""Multi-layer channel and spatial attention, Eq. 1-3."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from d2necks.layers import TAPS, Stage, at_least_float32, tap_positions


class ChannelAttention(nn.Module):
    """Eq. 1: a weight in (0, 1) for each level and channel, from the means of all levels."""

    def __init__(self, channels: int, levels: int, reduction: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(levels * channels, levels * channels // reduction)
        self.excite = nn.Linear(levels * channels // reduction, levels * channels)

    def forward(self, maps: list[Tensor]) -> tuple[Tensor, ...]:
        """L maps (N, C, H_l, W_l) -> L weights (N, C, 1, 1)."""
        means = torch.cat([x.mean((2, 3)) for x in maps], 1)
        return self.excite(self.squeeze(means).relu()).sigmoid()[:, :, None, None].chunk(len(maps), 1)


class SpatialAttention(nn.Module):
    """Eq. 2 and a sigmoid: a modulated deformable 3x3 convolution with one output channel.

    Sampling is linear, so the channels are summed first: `taps` makes one map for each of the kernel's taps,
    and each is sampled at its own offset. `offsets` gives (dy, dx) for each tap, then the nine modulations,
    in torchvision's order.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.taps = nn.Conv2d(channels, TAPS, 1, bias=False)
        self.offsets = nn.Conv2d(channels, 3 * TAPS, 3, padding=1)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        """(N, C, H, W) -> (N, 1, H, W), in at least float32."""
        height, width = x.shape[2:]
        offsets, modulation = at_least_float32(self.offsets(x)).contiguous().split(2 * TAPS, 1)
        maps = at_least_float32(self.taps(x)).reshape(-1, 1, height, width)
        sampled = F.grid_sample(maps, tap_positions(offsets, x.shape[2:]).flatten(0, 1), align_corners=False)
        return (sampled.reshape_as(modulation) * modulation.sigmoid()).sum(1, keepdim=True).sigmoid()


class LevelAttention(Stage):
    """Eq. 3: every level, times its channel weights and its spatial weights."""

    def __init__(
        self, channels: int, levels: int, channel: bool, spatial: bool, reduction: int, identity_start: bool
    ) -> None:
        super().__init__(channels, levels, identity_start)
        self.channel = ChannelAttention(channels, levels, reduction) if channel else None
        self.spatial = nn.ModuleList(SpatialAttention(channels) for _ in range(levels)) if spatial else None

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        weighted = maps
        if self.channel is not None:
            weighted = [x * w.to(x.dtype) for x, w in zip(weighted, self.channel(maps), strict=True)]
        if self.spatial is not None:
            weighted = [x * self.spatial[i](maps[i]).to(x.dtype) for i, x in enumerate(weighted)]
        return [self.blend(level, x, weighted[level]) for level, x in enumerate(maps)]
