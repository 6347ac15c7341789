"""The feature constructor, Section 3.2."""

import torch
from torch import Tensor, nn

from d2necks.layers import Stage, build_norm, resize_like


class NeighbourMix(nn.Module):
    """One level, rebuilt: half of its channels from itself, and half shared among its neighbours."""

    def __init__(self, channels: int, has_finer: bool, has_coarser: bool, norm: str) -> None:
        super().__init__()
        share = channels // 2 // (has_finer + has_coarser)
        self.same = nn.Conv2d(channels, channels // 2, 3, padding=1, bias=False)
        self.coarser = nn.Conv2d(channels, share, 1, bias=False) if has_coarser else None
        self.finer = nn.Conv2d(channels, share, 3, stride=2, padding=1, bias=False) if has_finer else None
        self.norm = build_norm(norm, channels)

    def forward(self, maps: list[Tensor], level: int) -> Tensor:
        """All levels, fine to coarse -> a map of the shape of `maps[level]`."""
        x = maps[level]
        parts = [self.same(x)]
        if self.coarser is not None:
            parts.append(resize_like(self.coarser(maps[level + 1]), x, "bilinear"))
        if self.finer is not None:
            parts.append(resize_like(self.finer(maps[level - 1]), x, "bilinear"))
        return self.norm(torch.cat(parts, 1)).relu()


class Constructor(Stage):
    """Rebuilds every level from itself and its neighbours."""

    def __init__(self, channels: int, levels: int, norm: str, identity_start: bool) -> None:
        super().__init__(channels, levels, identity_start)
        self.levels = nn.ModuleList(
            NeighbourMix(channels, level > 0, level < levels - 1, norm) for level in range(levels)
        )

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [self.blend(level, x, self.levels[level](maps, level)) for level, x in enumerate(maps)]
