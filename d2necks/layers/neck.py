"""What every neck has in common."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn


class Neck(nn.Module):
    """Maps named feature maps, fine to coarse, to named feature maps. It also receives the image.

    `in_channels` has one entry for each input map; every output has `out_channels`.
    """

    def __init__(self, in_channels: Sequence[int], out_channels: int) -> None:
        super().__init__()
        self.in_channels = tuple(in_channels)
        self.out_channels = out_channels

    def output_strides(self, strides: Mapping[str, int]) -> dict[str, int]:
        """The outputs' names and strides, given the inputs'."""
        return dict(strides)

    def forward(self, features: Mapping[str, Tensor], image: Tensor | None = None) -> dict[str, Tensor]:
        raise NotImplementedError
