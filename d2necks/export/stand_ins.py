"""Operations that ONNX lacks, or has only for fixed sizes, in terms of ones that it has for any size."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim %= x.ndim
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def _reshape(x: Tensor, *shape: Any) -> Tensor:
    """To the shape of a table that may have no rows. ONNX Runtime would optimise it to (0, -1), and fail."""
    table = len(shape) == 1 and isinstance(shape[0], torch.Size) and len(shape[0]) == 2
    return x.reshape(-1, int(shape[0][1])) if table else x.reshape(*shape)


def _interpolate(x: Tensor, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    if size is not None and options["mode"] == "area":
        # Padding makes the image and the levels that are averaged whole multiples of each other.
        return F.avg_pool2d(x, int(x.shape[2]) // int(size[0]))
    if size is None or options["mode"] != "nearest" or int(size[0]) == 2 * int(x.shape[2]):
        return F.interpolate(x, size, **options)
    # At other ratios ONNX rounds some positions the other way.
    for dim, length in enumerate(size, 2):
        ratio = torch.ones(()) * x.shape[dim] / length
        x = x.index_select(dim, (torch.arange(length) * ratio).long())
    return x


def _adaptive_max_pool(x: Tensor, size: Sequence[int], return_indices: bool = False) -> Tensor:
    """At the traced size the ratio is whole, and at no other is a window more than a pixel longer."""
    for dim, length in enumerate(size, 2):
        cells, side = torch.arange(length), x.shape[dim]
        first, last = cells * side // length, ((cells + 1) * side - 1) // length
        taps = [x.index_select(dim, (first + i).minimum(last)) for i in range(int(side) // int(length) + 1)]
        x = torch.stack(taps).amax(0)
    return x


def _sigmoid(x: Tensor) -> Tensor:
    """ONNX Runtime's own rounds small values coarsely, which reorders low scores. Maps are left to it."""
    return x.sigmoid() if x.ndim > 2 else 1 / (1 + (-x).exp())


_STAND_INS: dict[Any, Callable[..., Any]] = {
    Tensor.reshape: _reshape,
    Tensor.sigmoid: _sigmoid,
    Tensor.unflatten: _unflatten,
    Tensor.mT.__get__: lambda x: x.transpose(-1, -2),  # type: ignore[attr-defined]
    torch.diag_embed: lambda x: x[..., None] * torch.eye(int(x.shape[-1])),
    torch.lerp: lambda start, end, weight: start + weight * (end - start),
    F.interpolate: _interpolate,
    F.adaptive_max_pool2d: _adaptive_max_pool,
}


class StandIns(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _STAND_INS.get(func, func)(*args, **(kwargs or {}))
