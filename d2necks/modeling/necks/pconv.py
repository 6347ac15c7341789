"""Pyramid convolution, the plain part of SEPC (Wang et al., 2020)."""

from itertools import pairwise

from torch import Tensor, nn

from d2necks.layers import Refiner, resize_like


class PyramidConv(nn.Module):
    """Three 3x3 convolutions that all levels share: on the level, and on each of its neighbours."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.coarser, self.same, self.finer = (nn.Conv2d(channels, channels, 3, s, 1) for s in (1, 1, 2))
        for name, parameter in self.named_parameters():
            nn.init.normal_(parameter, std=0.01 if name.endswith("weight") else 0.0)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        outputs = [self.same(x) for x in maps]
        for level, (finer, coarser) in enumerate(pairwise(maps)):
            upsampled = resize_like(self.coarser(coarser), finer, "bilinear", align_corners=True)
            outputs[level] = outputs[level] + upsampled
            outputs[level + 1] = outputs[level + 1] + resize_like(self.finer(finer), coarser)
        return [x.relu() for x in outputs]


class PConv(Refiner):
    """Follows a pyramid. A one-stage head then needs only one convolution in each tower."""

    def __init__(self, channels: int = 256, levels: int = 5, blocks: int = 4) -> None:
        super().__init__(channels, levels, [PyramidConv(channels) for _ in range(blocks)])
