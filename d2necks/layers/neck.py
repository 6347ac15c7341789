"""What every neck has in common."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from d2necks.errors import UserError


class Neck(nn.Module):
    """Maps named feature maps, fine to coarse, to named feature maps. It also receives the image.

    `in_channels` has one entry for each input map; every output has `out_channels`.
    """

    pad_multiple = 1
    """What the image's sides must be multiples of, beyond the backbone's needs."""

    def __init__(self, in_channels: Sequence[int], out_channels: int) -> None:
        super().__init__()
        self.in_channels = tuple(in_channels)
        self.out_channels = out_channels

    def output_strides(self, strides: Mapping[str, int]) -> dict[str, int]:
        """The outputs' names and strides, given the inputs'."""
        return dict(strides)

    def check_strides(self, strides: Mapping[str, int], levels: range) -> None:
        if list(strides.values()) != [2**level for level in levels]:
            raise UserError(
                f"the neck has first_level={levels.start}, but its inputs have strides {dict(strides)}."
            )

    def forward(self, features: Mapping[str, Tensor], image: Tensor | None = None) -> dict[str, Tensor]:
        raise NotImplementedError


class Refiner(Neck):
    """Follows a pyramid with `blocks`, each from a list of its maps to a list of the same shapes."""

    def __init__(self, channels: int, levels: int, blocks: Sequence[nn.Module]) -> None:
        super().__init__([channels] * levels, channels)
        self.blocks = nn.Sequential(*blocks)

    def forward(self, features: Mapping[str, Tensor], image: Tensor | None = None) -> dict[str, Tensor]:
        return dict(zip(features, self.blocks(list(features.values())), strict=True))
