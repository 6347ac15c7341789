"""Multi-resolution cascaded fusion, Eq. 4-5."""

from collections.abc import Sequence

from torch import Tensor, nn

from d2necks.layers import Stage, build_norm, resize_like
from msba.gate import Gate


class CascadedFusion(Stage):
    """Mixes the image into every level, and each level into the next coarser one.

    There is one dilation for each level but the finest.
    """

    def __init__(
        self, channels: int, dilations: Sequence[int], norm: str, product_gate: bool, identity_start: bool
    ) -> None:
        levels = len(dilations) + 1
        super().__init__(channels, levels, identity_start)
        self.stems = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(3, channels, 3, padding=1, bias=False),
                build_norm(norm, channels),
                nn.ReLU(inplace=True),
            )
            for _ in range(levels)
        )
        self.gates = nn.ModuleList(Gate(channels, product_gate) for _ in range(levels))
        self.cascade = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, stride=2, padding=d, dilation=d) for d in dilations
        )

    def forward(self, laterals: list[Tensor], image: Tensor) -> list[Tensor]:
        """Maps (N, C, H_i, W_i) and the image (N, 3, H, W) -> maps of the same shapes."""
        gated = [
            gate(stem(resize_like(image, lateral, "area")), lateral)  # Eq. 4
            for stem, gate, lateral in zip(self.stems, self.gates, laterals, strict=True)
        ]
        fused = (
            gated[:1]
            + [
                coarser + resize_like(conv(finer), coarser)  # Eq. 5
                for conv, finer, coarser in zip(self.cascade, gated[:-1], gated[1:], strict=True)
            ]
        )
        return [self.blend(level, lateral, fused[level]) for level, lateral in enumerate(laterals)]
