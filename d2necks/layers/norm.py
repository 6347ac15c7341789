"""Normalisation layers by name."""

import math

from torch import nn

from d2necks.errors import UserError


def build_norm(name: str, channels: int) -> nn.Module:
    """'BN', 'SyncBN' or 'GN'. GroupNorm has 32 groups, or fewer where a group would be under 4 channels."""
    if name == "BN":
        return nn.BatchNorm2d(channels)
    if name == "SyncBN":
        return nn.SyncBatchNorm(channels)
    if name == "GN":
        return nn.GroupNorm(math.gcd(32, channels // 4) if channels % 4 == 0 else 1, channels)
    raise UserError(f"unknown norm {name!r}. Use 'BN', 'SyncBN' or 'GN'.")
