"""The pixel-level filter, Eq. 10-11."""

from torch import Tensor, nn

from d2necks.layers import Stage, resize_like
from msba.gate import Gate


class PixelFilter(Stage):
    """Passes upward: each level says where the next coarser one should look."""

    def __init__(self, channels: int, levels: int, identity_start: bool) -> None:
        super().__init__(channels, levels - 1, identity_start)
        self.filters = nn.ModuleList(nn.Conv2d(channels, channels, 1) for _ in range(levels - 1))
        self.projects = nn.ModuleList(nn.Conv2d(channels, channels, 1) for _ in range(levels - 1))
        self.gates = nn.ModuleList(Gate(channels) for _ in range(levels - 1))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Maps (N, C, H_i, W_i), fine to coarse -> maps of the same shapes. The finest is unchanged."""
        outputs = maps[:1]
        for step, x in enumerate(maps[1:]):
            finer = outputs[-1]
            phi = self.filters[step](finer)
            salient = (phi.tanh() * finer).add_(phi).relu_().tanh()  # Eq. 10: relu and tanh commute
            guided = self.gates[step](self.projects[step](x), x * resize_like(salient, x, "area"))  # Eq. 11
            outputs.append(self.blend(step, x, guided))
        return outputs
