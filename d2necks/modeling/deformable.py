"""Deformable convolution by torchvision's operator, which unlike Detectron2's trains on a CPU."""

from torch import Tensor, nn
from torchvision.ops import deform_conv2d

from d2necks.layers import at_least_float32, full_precision

TAPS = 9


def offset_conv(channels: int, stride: int, modulated: bool) -> nn.Conv2d:
    """Predicts (dy, dx) for each tap of a 3x3, and then any modulations. It starts at zero."""
    conv = nn.Conv2d(channels, (3 if modulated else 2) * TAPS, 3, stride, padding=1)
    for parameter in conv.parameters():
        nn.init.zeros_(parameter)
    return conv


def split_offsets(predicted: Tensor) -> tuple[Tensor, Tensor | None]:
    """The output of `offset_conv` -> the offsets, and any modulations in (0, 1)."""
    predicted = at_least_float32(predicted)
    logits = predicted[:, 2 * TAPS :]
    return predicted[:, : 2 * TAPS], logits.sigmoid() if logits.shape[1] else None


def deform(conv: nn.Conv2d, x: Tensor, offsets: Tensor, modulation: Tensor | None) -> Tensor:
    """`conv`, with its taps moved. It samples in at least float32."""
    with full_precision(x):
        output = deform_conv2d(
            at_least_float32(x), offsets, conv.weight, stride=conv.stride, padding=1, mask=modulation
        )
    return output.to(x.dtype)
