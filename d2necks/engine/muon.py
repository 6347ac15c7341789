"""Muon (Jordan et al., 2024) for the new layers, at the step size of Liu et al., 2025; AdamW for the rest."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, optim

MIN_SIDE = 16
"""A narrower matrix is an input or an output layer, whose directions are not alike."""


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each of (N, A, B) with its singular vectors, and its larger values near 1: five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(optim.AdamW):
    """Takes named parameters, and AdamW's arguments. A convolution is a matrix with a row for each output.

    A parameter whose name holds one of `adam_for` is left to AdamW. torch's own Muon takes no convolution,
    and computes in bfloat16, which many CPUs lack.
    """

    def __init__(
        self, params: Any, adam_for: Sequence[str] = ("bottom_up",), momentum: float = 0.95, **kwargs: Any
    ) -> None:
        super().__init__(params, **kwargs)
        self.adam_for, self.momentum = list(adam_for), momentum

    def _is_own(self, name: str, parameter: Tensor) -> bool:
        wide = parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= MIN_SIDE
        return wide and not any(part in name for part in self.adam_for)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        hidden = {}
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for name, parameter in zip(group["param_names"], group["params"], strict=True):
                if parameter.grad is not None and self._is_own(name, parameter):
                    hidden[parameter], parameter.grad = parameter.grad, None
                    by_shape[parameter.shape].append(parameter)
            for alike in by_shape.values():
                self._update(alike, [hidden[p] for p in alike], group["lr"], group["weight_decay"])
        super().step()
        for parameter, gradient in hidden.items():
            parameter.grad = gradient

    def _update(self, parameters: list[Tensor], gradients: list[Tensor], lr: float, decay: float) -> None:
        """Parameters of one shape go together, which saves a GPU most of its launches."""
        for parameter in parameters:
            if not self.state[parameter]:  # Adam's loader expects a step.
                self.state[parameter].update(step=torch.zeros(()), velocity=torch.zeros_like(parameter))
        velocities = [self.state[parameter]["velocity"] for parameter in parameters]
        torch._foreach_lerp_(velocities, gradients, 1 - self.momentum)
        ahead = torch.stack(torch._foreach_lerp(gradients, velocities, self.momentum))
        updates = orthogonalised(ahead.flatten(2))
        size = 0.2 * max(updates.shape[1:]) ** 0.5  # That of AdamW's updates, so that one rate suits both.
        torch._foreach_mul_(parameters, 1 - lr * decay)
        torch._foreach_add_(parameters, updates.reshape_as(ahead).unbind(), alpha=-lr * size)
