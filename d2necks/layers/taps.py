"""Where a deformable 3x3 convolution with a padding of 1 reads."""

from collections.abc import Sequence

import torch
from torch import Tensor

TAPS = 9


def tap_positions(offsets: Tensor, size: Sequence[int], stride: int = 1) -> Tensor:
    """Each tap's (dy, dx), as (N, 18, H, W) -> its place (N, 9, H, W, 2) in a map of `size`, from -1 to 1."""
    tap, rows, columns = (
        torch.arange(n, device=offsets.device, dtype=offsets.dtype) for n in (TAPS, *offsets.shape[2:])
    )
    tap = tap[:, None, None]
    # Pixel i is at (2 i + 1) / size - 1 for grid_sample, and tap k is k - 1 pixels away.
    ys = offsets[:, 0::2] + ((tap / 3).floor() - 0.5 + stride * rows[:, None])
    xs = offsets[:, 1::2] + (tap % 3 - 0.5 + stride * columns)
    return 2 * torch.stack([xs / size[1], ys / size[0]], -1) - 1
