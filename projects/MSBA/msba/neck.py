"""MSBA's parts, put together in FPN's place."""

from collections.abc import Sequence

from torch import Tensor

from d2necks.errors import UserError
from d2necks.layers import Pyramid, top_down_sum
from msba.cwp import ChannelPrompt
from msba.mcf import CascadedFusion
from msba.plf import PixelFilter
from msba.srt import RefinementTransformer


class MSBA(Pyramid):
    """`MSBA(in_channels)(features, image)`. With `mcf`, `srt`, `plf` and `cwp` off, it is FPN.

    Args:
        in_channels, out_channels, first_level, extra_levels: see `Pyramid`.
        mcf, srt, plf, cwp: a part that is switched off builds no parameter.
        dilations: of MCF's convolutions into levels 3, 4, 5 (Table 2). Fewer levels use the last ones.
        product_gate: MCF's gates multiply their two terms (Table 3).
        plf_first: PLF runs before CWP (Table 5).
        top_down: keep FPN's top-down sum, which the paper's text leaves out.
        norm: in MCF's image stems: 'BN', 'SyncBN' or 'GN'.
        heads: of SRT's attention.
        identity_start: see `Stage`.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int = 256,
        first_level: int = 2,
        extra_levels: str = "subsample",
        *,
        mcf: bool = True,
        srt: bool = True,
        plf: bool = True,
        cwp: bool = True,
        dilations: Sequence[int] = (1, 3, 6),
        product_gate: bool = False,
        plf_first: bool = True,
        top_down: bool = True,
        norm: str = "BN",
        heads: int = 8,
        identity_start: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, first_level, extra_levels)
        levels = len(in_channels)
        if not 1 <= levels - 1 <= len(dilations):
            raise UserError(
                f"MSBA needs at least 2 levels, and a dilation for each but the first: "
                f"it has {levels} levels and dilations {list(dilations)}."
            )
        dilations = list(dilations)[1 - levels :]
        self.mcf = (
            CascadedFusion(out_channels, dilations, norm, product_gate, identity_start) if mcf else None
        )
        self.srt = RefinementTransformer(out_channels, heads, identity_start) if srt else None
        self.plf = PixelFilter(out_channels, levels, identity_start) if plf else None
        self.cwp = ChannelPrompt(out_channels, levels, identity_start) if cwp else None
        self.plf_first = plf_first
        self.top_down = top_down

    def merge(self, laterals: list[Tensor], image: Tensor | None) -> list[Tensor]:
        maps = laterals
        if self.mcf is not None:
            if image is None:
                raise UserError("MSBA's MCF needs the image: call neck(features, image), or set mcf=False.")
            maps = self.mcf(maps, image)
        if self.srt is not None:
            maps = [*maps[:-1], self.srt(maps[-1])]
        if self.plf is None:
            return self._downward(maps)
        return self._downward(self.plf(maps)) if self.plf_first else self.plf(self._downward(maps))

    def _downward(self, maps: list[Tensor]) -> list[Tensor]:
        if self.top_down:
            return top_down_sum(maps, self.cwp)
        outputs = list(maps)
        if self.cwp is not None:
            for level in reversed(range(len(maps) - 1)):
                outputs[level] = self.cwp(level, outputs[level], outputs[level + 1])
        return outputs
