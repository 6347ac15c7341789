"""The adapter from a bottom-up network and a chain of necks to a Detectron2 `Backbone`."""

from collections.abc import Sequence
from typing import Self

from detectron2.modeling import Backbone
from torch import Tensor, nn

from d2necks.errors import UserError
from d2necks.layers import Neck, build_norm


def all_modules(part: nn.Module) -> list[nn.Module]:
    """`part.modules()`, with each backbone's first neck, which is not registered as one."""
    return [own for module in part.modules() for own in (module, *getattr(module, "necks", ()))]


class NeckBackbone(Backbone):
    """Runs `bottom_up`, then each neck on the output of the one before.

    The first neck's modules sit directly under the backbone, so its parameters have the names that
    Detectron2's FPN gives them (`fpn_lateral3.weight`). Later necks are `neck1`, `neck2` and so on.
    With `norm_between`, each level is normalised on its way from one neck to the next.
    """

    def __init__(self, bottom_up: Backbone, necks: Sequence[Neck], norm_between: str = "") -> None:
        super().__init__()
        self.bottom_up = bottom_up
        self.necks = tuple(necks)
        first, *later = self.necks
        if [*first.parameters(recurse=False), *first.buffers(recurse=False)]:
            raise UserError(f"the first neck, {type(first).__name__}, must keep its tensors in submodules.")
        for name, module in [*first.named_children(), *((f"neck{i}", n) for i, n in enumerate(later, 1))]:
            self.add_module(name, module)

        shapes = bottom_up.output_shape()
        channels = [shape.channels for shape in shapes.values()]
        strides = {name: shape.stride for name, shape in shapes.items()}
        self._size_divisibility = max(*strides.values(), *(neck.pad_multiple for neck in self.necks))
        for index, neck in enumerate(self.necks):
            if list(neck.in_channels) != channels:
                raise UserError(
                    f"neck {index} ({type(neck).__name__}) is set for input channels "
                    f"{list(neck.in_channels)}, but is given {channels}."
                )
            if norm_between and index:
                norms = nn.ModuleList(build_norm(norm_between, width) for width in channels)
                self.add_module(f"norms{index}", norms)
            strides = neck.output_strides(strides)
            channels = [neck.out_channels] * len(strides)
        self._out_features = list(strides)
        self._out_feature_strides = strides
        self._out_feature_channels = dict(zip(strides, channels, strict=True))

    @property
    def size_divisibility(self) -> int:
        return self._size_divisibility

    def train(self, mode: bool = True) -> Self:
        self.necks[0].train(mode)
        return super().train(mode)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        """Normalised images (N, 3, H, W) -> named maps, fine to coarse."""
        features = self.bottom_up(image)
        for index, neck in enumerate(self.necks):
            if norms := getattr(self, f"norms{index}", None):
                features = {name: norm(x) for norm, (name, x) in zip(norms, features.items(), strict=True)}
            features = neck(features, image)
        return features
