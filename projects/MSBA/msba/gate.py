"""The matching gate, Eq. 1-3."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from d2necks.layers import at_least_float32, full_precision

SCALE = 256


def tap_means(x: Tensor) -> Tensor:
    """(N, C, H, W) -> (N, C, 3, 3): the mean of what each tap of a zero-padded 3x3 kernel reads.

    A tap reads the whole map, less the row and the column at the opposite edges.
    The sums are accumulated in at least float32.
    """
    height, width = x.shape[-2:]
    # One product reads the map once, and makes one gradient. The scale keeps float16 from overflowing.
    columns = torch.arange(width, device=x.device)
    read = torch.stack([columns < width - 1, columns >= 0, columns > 0]).to(x.dtype) / SCALE
    with full_precision(x):
        pixels = x.permute(0, 2, 3, 1)
        rows = at_least_float32(read[None, None] @ pixels).transpose(2, 3) * SCALE
    total = rows.sum(1)
    return torch.stack([total - rows[:, -1], total, total - rows[:, 0]], -2) / (height * width)


class Gate(nn.Module):
    """`G(X, Y) = a X + (1 - a) Y`, with `a = tanh(mean(conv3x3(X)))` for each channel.

    The convolution is never run: its mean is its weights times `tap_means(X)`.
    With `product`, the two terms are multiplied (Table 3).
    """

    def __init__(self, channels: int, product: bool = False) -> None:
        super().__init__()
        self.switch = nn.Conv2d(channels, channels, 3, padding=1)
        self.product = product

    def alpha(self, means: Tensor) -> Tensor:
        """Eq. 2-3. Tap means (N, C, 3, 3) -> (N, C)."""
        with full_precision(means):
            # Taps before channels, so that flattening channels-last weights copies nothing.
            weight = self.switch.weight.permute(0, 2, 3, 1).flatten(1)
            return F.linear(means.permute(0, 2, 3, 1).flatten(1), weight, self.switch.bias).tanh()

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Eq. 1. Two maps (N, C, H, W) -> one, in the dtype of `y`."""
        x = x.to(y.dtype)
        a = self.alpha(tap_means(x))[:, :, None, None]
        if self.product:
            return x * y * (a * (1 - a)).to(y.dtype)
        return torch.lerp(y, x, a.to(y.dtype))
