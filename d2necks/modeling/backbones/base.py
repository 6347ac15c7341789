"""What the engine asks of a bottom-up network."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from detectron2.modeling import Backbone
from torch import Tensor, nn

from d2necks.errors import UserError

STAGES = ("res2", "res3", "res4", "res5")
"""Every network's maps have these names, at strides 4, 8, 16 and 32."""

Rules = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]


def rename(state: Mapping[str, Tensor], rules: Rules, drop: str = "$^") -> dict[str, Tensor]:
    """Leave out the names that match `drop`, and apply each rule's substitution in turn to the others."""
    renamed = {}
    for name, tensor in state.items():
        if not re.search(drop, name):
            for pattern, replacement in rules:
                name = re.sub(pattern, replacement, name)
            renamed[name] = tensor
    return renamed


class BottomUp(Backbone):
    def declare_outputs(self, out_features: Sequence[str], widths: Sequence[int]) -> None:
        """`widths` are those of the last stages."""
        if not out_features or list(out_features) != list(STAGES[-len(out_features) :]):
            raise UserError(
                f"out_features must be the last few of {list(STAGES)}, but is {list(out_features)}."
            )
        self._out_features = list(out_features)
        self._out_feature_channels = dict(zip(STAGES[-len(widths) :], widths, strict=True))
        self._out_feature_strides = {name: 4 * 2**index for index, name in enumerate(STAGES)}

    def rename_classifier_weights(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """An ImageNet classifier's tensors under this network's names, without its last layers."""
        raise NotImplementedError

    def beyond_the_classifier(self) -> list[str]:
        """The names of the tensors that a classifier does not have."""
        return []

    def blocks(self) -> Iterable[nn.Module]:
        """The parts that activation checkpointing runs again."""
        raise NotImplementedError
