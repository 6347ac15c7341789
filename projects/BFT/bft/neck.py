"""BFT's parts, put together to follow a feature pyramid."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from bft.constructor import Constructor
from bft.mlcs import LevelAttention
from bft.mrfe import DILATIONS, FieldExtractor
from d2necks.errors import UserError
from d2necks.layers import Neck


class BFT(Neck):
    """`BFT(channels)(features)` keeps the names and shapes of a pyramid's maps.

    Args:
        channels, levels: of the pyramid.
        mrfe, constructor, mlcs: a part that is switched off builds no parameter (Table 3).
        channel_attention, spatial_attention: the two halves of MLCS.
        dilations: MRFE's, one row for each level, fine to coarse. Fewer levels use the first rows.
        norm: in the constructor: 'GN', 'BN' or 'SyncBN'.
        reduction: the channel attention's hidden layer has `levels * channels / reduction` units.
        identity_start: see `Stage`.
    """

    def __init__(
        self,
        channels: int = 256,
        levels: int = 5,
        *,
        mrfe: bool = True,
        constructor: bool = True,
        mlcs: bool = True,
        channel_attention: bool = True,
        spatial_attention: bool = True,
        dilations: Sequence[Sequence[int]] = DILATIONS,
        norm: str = "GN",
        reduction: int = 4,
        identity_start: bool = True,
    ) -> None:
        super().__init__([channels] * levels, channels)
        if not 2 <= levels <= len(dilations):
            raise UserError(f"BFT has {levels} levels. It needs at least 2, and a row of dilations for each.")
        if channels % 4 or any(channels % len(row) for row in dilations):
            raise UserError(f"BFT's {channels} channels must divide by 4, and among each level's dilations.")
        self.mrfe = FieldExtractor(channels, dilations[:levels], identity_start) if mrfe else None
        self.constructor = Constructor(channels, levels, norm, identity_start) if constructor else None
        self.mlcs = (
            LevelAttention(channels, levels, channel_attention, spatial_attention, reduction, identity_start)
            if mlcs and (channel_attention or spatial_attention)
            else None
        )

    def forward(self, features: Mapping[str, Tensor], image: Tensor | None = None) -> dict[str, Tensor]:
        if len(features) != len(self.in_channels):
            raise UserError(f"BFT was built for {len(self.in_channels)} levels, but got {len(features)}.")
        maps = list(features.values())
        for part in (self.mrfe, self.constructor, self.mlcs):
            if part is not None:
                maps = part(maps)
        return dict(zip(features, maps, strict=True))
