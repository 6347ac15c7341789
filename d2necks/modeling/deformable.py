"""Deformable convolution: nine sampled maps, and a 1x1 over them.

torchvision's operator is several times as slow on a CPU. ONNX lacks it, and a CUDA graph misses its kernels.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from d2necks.layers import TAPS, at_least_float32, tap_positions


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


def _deform(x: Tensor, weight: Tensor, grid: Tensor, modulation: Tensor | None, groups: int) -> Tensor:
    batch, _, height, width, _ = grid.shape
    channels = int(x.shape[1])
    taps = F.grid_sample(at_least_float32(x), grid.flatten(1, 2), align_corners=False)
    taps = taps.reshape(batch, channels, TAPS, height, width)
    if modulation is not None:
        taps = taps * modulation.contiguous()[:, None]
    # A product, as a convolution would first turn the taps to its weights' layout.
    output = weight.reshape(groups, int(weight.shape[0]) // groups, -1) @ taps.reshape(
        batch, groups, channels * TAPS // groups, -1
    )
    return output.reshape(batch, int(weight.shape[0]), height, width).to(x.dtype)


def deform(conv: nn.Conv2d, x: Tensor, offsets: Tensor, modulation: Tensor | None) -> Tensor:
    """`conv`, with its taps moved. It samples in at least float32, and again for the backward pass."""
    arguments = x, conv.weight, tap_positions(offsets, x.shape[2:], conv.stride[0]), modulation, conv.groups
    if not torch.is_grad_enabled():
        return _deform(*arguments)
    return checkpoint(_deform, *arguments, use_reentrant=False, preserve_rng_state=False)
