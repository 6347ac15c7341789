"""Batch norm with frozen statistics, folded into the convolution before it."""

from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn


class AffineFrozenBatchNorm(FrozenBatchNorm2d):
    """Frozen statistics with a trained scale and bias, as MMDetection fine-tunes a ResNet."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        for name in ("weight", "bias"):
            setattr(self, name, nn.Parameter(getattr(self, name)))


class FoldedConv2d(Conv2d):
    """Scales the weights instead of the output, which saves several passes over every map."""

    def forward(self, x: Tensor) -> Tensor:
        norm = self.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight = self.weight * scale[:, None, None, None]
        return self._conv_forward(x, weight, norm.bias - norm.running_mean * scale)


def fold_frozen_norms(network: nn.Module) -> None:
    """Make each plain convolution with a frozen norm a `FoldedConv2d`. Its tensors keep their names."""
    for module in network.modules():
        plain = type(module) is Conv2d and module.bias is None and module.activation is None
        if plain and isinstance(module.norm, FrozenBatchNorm2d):
            module.__class__ = FoldedConv2d
