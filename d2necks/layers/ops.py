"""Tensor operations with no parameters."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn import functional as F


def resize_like(x: Tensor, like: Tensor, mode: str = "nearest", align_corners: bool | None = None) -> Tensor:
    """Resize `x` to the height and width of `like`. Levels of odd size are not a factor of two apart."""
    if x.shape[-2:] == like.shape[-2:]:
        return x
    return F.interpolate(x, size=like.shape[-2:], mode=mode, align_corners=align_corners)


def at_least_float32(x: Tensor) -> Tensor:
    """Widen half precision, and leave float64 alone."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def full_precision(x: Tensor) -> AbstractContextManager[object]:
    """A context in which autocast is off on the device of `x`."""
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)
