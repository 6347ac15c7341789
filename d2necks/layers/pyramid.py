"""The frame of a feature pyramid: laterals, output convolutions and extra levels."""

from collections.abc import Callable, Mapping, Sequence

from torch import Tensor, nn

from d2necks.errors import UserError
from d2necks.layers.neck import Neck
from d2necks.layers.ops import resize_like

CONV_LEVELS = ("conv", "conv_relu", "input_conv", "input_conv_relu")


def xavier_conv(in_channels: int, out_channels: int, size: int, stride: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(in_channels, out_channels, size, stride, size // 2)
    nn.init.xavier_uniform_(conv.weight)
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return conv


class SubsampledLevel(nn.Module):
    """P6 as every second pixel of P5, for R-CNNs."""

    num_levels = 1

    def forward(self, top: Tensor) -> list[Tensor]:
        return [top[:, :, ::2, ::2]]


class ConvLevels(nn.Module):
    """P6 and P7 from stride-2 convolutions. Detectron2 has a ReLU between them; MMDetection has none."""

    num_levels = 2

    def __init__(self, in_channels: int, channels: int, relu: bool) -> None:
        super().__init__()
        self.p6 = xavier_conv(in_channels, channels, 3, 2)
        self.p7 = xavier_conv(channels, channels, 3, 2)
        self.relu = relu

    def forward(self, top: Tensor) -> list[Tensor]:
        p6 = self.p6(top)
        return [p6, self.p7(p6.relu() if self.relu else p6)]


def top_down_sum(
    maps: Sequence[Tensor], refine: Callable[[int, Tensor, Tensor], Tensor] | None = None
) -> list[Tensor]:
    """FPN's pathway: add to each level the coarser result. `refine(level, sum, coarser)` follows each sum."""
    merged = list(maps)
    for level in reversed(range(len(merged) - 1)):
        coarser = merged[level + 1]
        total = merged[level] + resize_like(coarser, merged[level]).to(merged[level].dtype)
        merged[level] = total if refine is None else refine(level, total, coarser)
    return merged


class Pyramid(Neck):
    """1x1 laterals, then `merge`, then 3x3 outputs, under the parameter names of Detectron2's FPN.

    Args:
        in_channels: of each input map, fine to coarse.
        out_channels: of every output.
        first_level: the finest input has stride `2 ** first_level`, and its output is `p{first_level}`.
        extra_levels: 'subsample' (one) or 'conv' (two), from the coarsest output; 'input_conv' (two), from
            the coarsest input; or 'none'. 'conv_relu' and 'input_conv_relu' have a ReLU between the two.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int = 256,
        first_level: int = 2,
        extra_levels: str = "subsample",
    ) -> None:
        super().__init__(in_channels, out_channels)
        self.levels = range(first_level, first_level + len(in_channels))
        for level, channels in zip(self.levels, in_channels, strict=True):
            self.add_module(f"fpn_lateral{level}", xavier_conv(channels, out_channels, 1))
            self.add_module(f"fpn_output{level}", xavier_conv(out_channels, out_channels, 3))
        self.extra_from_input = extra_levels.startswith("input_")
        self.top_block: SubsampledLevel | ConvLevels | None
        if extra_levels == "subsample":
            self.top_block = SubsampledLevel()
        elif extra_levels in CONV_LEVELS:
            source = in_channels[-1] if self.extra_from_input else out_channels
            self.top_block = ConvLevels(source, out_channels, relu=extra_levels.endswith("relu"))
        elif extra_levels == "none":
            self.top_block = None
        else:
            known = ["subsample", *CONV_LEVELS, "none"]
            raise UserError(f"unknown extra_levels {extra_levels!r}. Use one of {known}.")

    def merge(self, laterals: list[Tensor], image: Tensor | None) -> list[Tensor]:
        """Exchange information between the levels, fine to coarse, keeping their shapes."""
        raise NotImplementedError

    def finish(self, outputs: list[Tensor]) -> list[Tensor]:
        """Anything that follows the output convolutions, ahead of the extra levels."""
        return outputs

    def output_strides(self, strides: Mapping[str, int]) -> dict[str, int]:
        self.check_strides(strides, self.levels)
        stop = self.levels.stop + (self.top_block.num_levels if self.top_block else 0)
        return {f"p{level}": 2**level for level in range(self.levels.start, stop)}

    def forward(self, features: Mapping[str, Tensor], image: Tensor | None = None) -> dict[str, Tensor]:
        inputs = list(features.values())
        merged = self.merge(self._each_level("fpn_lateral", inputs), image)
        outputs = self.finish(self._each_level("fpn_output", merged))
        if self.top_block is not None:
            outputs += self.top_block((inputs if self.extra_from_input else outputs)[-1])
        return {f"p{level}": x for level, x in enumerate(outputs, self.levels.start)}

    def _each_level(self, name: str, maps: list[Tensor]) -> list[Tensor]:
        return [getattr(self, f"{name}{level}")(x) for level, x in zip(self.levels, maps, strict=True)]
