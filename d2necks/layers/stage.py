"""The identity start, which lets a trained detector take a new neck without changing its output."""

import torch
from torch import Tensor, nn


class Stage(nn.Module):
    """A part of a neck that is applied as `x + gamma * (stage(x) - x)`.

    `gamma` holds one value for each level that the stage changes and each channel, and starts at 0.
    Without `identity_start` there is no `gamma`, and the stage applies in full.
    """

    def __init__(self, channels: int, levels: int, identity_start: bool) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.zeros(levels, channels)) if identity_start else None

    def blend(self, level: int, x: Tensor, staged: Tensor) -> Tensor:
        """Two maps (N, C, H, W) -> their mix, in the dtype of `x`."""
        staged = staged.to(x.dtype)
        if self.gamma is None:
            return staged
        return torch.lerp(x, staged, self.gamma[level, :, None, None].to(x.dtype))
