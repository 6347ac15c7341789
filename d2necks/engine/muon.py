"""Muon (Jordan et al., 2024) for the new layers, at the step size of Liu et al., 2025; AdamW for the rest."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, optim

MIN_SIDE = 16
"""A narrower matrix is an input or an output layer, whose directions are not alike."""


def orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and its larger singular values near 1: five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    x = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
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
            for name, parameter in zip(group["param_names"], group["params"], strict=True):
                if parameter.grad is not None and self._is_own(name, parameter):
                    self._update(parameter, parameter.grad, group["lr"], group["weight_decay"])
                    hidden[parameter], parameter.grad = parameter.grad, None
        super().step()
        for parameter, gradient in hidden.items():
            parameter.grad = gradient

    def _update(self, parameter: Tensor, gradient: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[parameter]
        if not state:  # Adam's loader expects a step.
            state.update(step=torch.zeros(()), velocity=torch.zeros_like(parameter))
        velocity = state["velocity"].lerp_(gradient, 1 - self.momentum)
        update = orthogonalised(gradient.lerp(velocity, self.momentum).flatten(1))
        size = 0.2 * max(update.shape) ** 0.5  # That of AdamW's updates, so that one rate suits both.
        parameter.mul_(1 - lr * weight_decay).add_(update.reshape_as(parameter), alpha=-lr * size)
