"""NAS-FPN (Ghiasi et al., 2019): a searched network of merging cells, stacked."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

from fvcore.nn.weight_init import c2_xavier_fill
from torch import Tensor, nn
from torch.nn import functional as F

from d2necks.layers import Neck, build_norm, resize_like

CELLS = (
    # The result, its two inputs, whether the second's mean gates the first, and whether a convolution
    # follows. A name's digit is its level, counted as if the pyramid were P3-P7.
    ("4a", "6", "4", True, True),
    ("4b", "4a", "4", False, True),
    ("3", "4b", "3", False, True),
    ("4", "3", "4b", False, True),
    ("5a", "4", "3", True, False),
    ("5", "5", "5a", False, True),
    ("7a", "5", "4b", True, False),
    ("7", "7", "7a", False, True),
    ("6", "7", "5", True, True),
)
LEVELS = "34567"


def _conv_norm(in_channels: int, channels: int, size: int, norm: str) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, channels, size, padding=size // 2, bias=size == 3)
    c2_xavier_fill(conv)
    return nn.Sequential(OrderedDict(conv=conv, norm=build_norm(norm, channels)))


def _resize(x: Tensor, like: Tensor) -> Tensor:
    factor = x.shape[2] // like.shape[2]
    return F.max_pool2d(x, factor) if factor > 1 else resize_like(x, like)


class NASFPN(Neck):
    """Gives five levels, from `first_level` up. Images are padded to the coarsest one's stride."""

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int = 256,
        first_level: int = 3,
        stacks: int = 7,
        norm: str = "BN",
    ) -> None:
        super().__init__(in_channels, out_channels)
        width = out_channels
        self.levels = range(first_level, first_level + len(LEVELS))
        self.pad_multiple = 2 ** self.levels[-1]
        self.laterals = nn.ModuleList(_conv_norm(channels, width, 1, norm) for channels in in_channels)
        self.extras = nn.ModuleList(_conv_norm(width, width, 1, norm) for _ in LEVELS[len(in_channels) :])
        self.stacks = nn.ModuleList(
            nn.ModuleDict({name: _conv_norm(width, width, 3, norm) for name, *_, conv in CELLS if conv})
            for _ in range(stacks)
        )

    def output_strides(self, strides: Mapping[str, int]) -> dict[str, int]:
        self.check_strides(strides, self.levels[: len(self.in_channels)])
        return {f"p{level}": 2**level for level in self.levels}

    def forward(self, features: Mapping[str, Tensor], image: Tensor | None = None) -> dict[str, Tensor]:
        start = [lateral(x) for lateral, x in zip(self.laterals, features.values(), strict=True)]
        for extra in self.extras:
            start.append(F.max_pool2d(extra(start[-1]), 2))
        maps = dict(zip(LEVELS, start, strict=True))
        for stack in self.stacks:
            for name, *inputs, gated, conv in CELLS:
                first, second = (_resize(maps[str(source)], maps[name[0]]) for source in inputs)
                x = second + (first * second.mean((2, 3), keepdim=True).sigmoid() if gated else first)
                maps[name] = getattr(stack, name)(x.relu()) if conv else x
        return {f"p{level}": maps[name] for level, name in zip(self.levels, LEVELS, strict=True)}
