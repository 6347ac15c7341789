"""The neck of PANet (Liu et al., 2018): FPN, and then a pathway back up."""

from typing import Any

from torch import Tensor, nn

from d2necks.layers import xavier_conv
from d2necks.modeling.necks.fpn import FPN


class PAFPN(FPN):
    """It takes the arguments of `Pyramid`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        width, steps = self.out_channels, self.levels[1:]
        self.upward = nn.ModuleList(xavier_conv(width, width, 3, stride=2) for _ in steps)
        self.smooth = nn.ModuleList(xavier_conv(width, width, 3) for _ in steps)

    def finish(self, outputs: list[Tensor]) -> list[Tensor]:
        x, *coarser = outputs
        finished = [x]
        for output, upward, smooth in zip(coarser, self.upward, self.smooth, strict=True):
            x = output + upward(x)
            finished.append(smooth(x))
        return finished
