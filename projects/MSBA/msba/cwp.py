"""The channel-wise prompt, Eq. 12-13."""

import torch
from torch import Tensor, nn

from d2necks.layers import Stage, at_least_float32, full_precision
from msba.gate import Gate, tap_means


class PromptStep(nn.Module):
    """One level's Eq. 12-13, as the affine map that they apply to each of its pixels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.prompt = nn.Linear(channels, channels)
        self.project = nn.Linear(channels, channels)
        self.gate = Gate(channels)

    def forward(self, x: Tensor, coarser: Tensor) -> tuple[Tensor, Tensor]:
        """Two maps -> `matrix` (N, C, C) and `shift` (N, C), with `P = P' + matrix @ P' + shift`."""
        weight, bias = self.project.weight, self.project.bias
        with full_precision(x):
            pooled = torch.stack([coarser.mean((2, 3)), coarser.amax((2, 3))])
            prompt = self.prompt(at_least_float32(pooled)).tanh().sum(0).tanh()  # Eq. 12
            # Phi is affine, so its output's tap means follow from its input's. The padding has no bias.
            inside = tap_means(x.new_ones(1, 1, *x.shape[2:]))
            a = self.gate.alpha(
                torch.einsum("oc,ncij->noij", weight, tap_means(x)) + bias[:, None, None] * inside
            )
            return a[:, :, None] * weight + torch.diag_embed((1 - a) * prompt - 1), a * bias  # Eq. 13


class ChannelPrompt(Stage):
    """Passes downward: each level says which channels of the next finer one matter.

    Phi, the prompt, the gate and `gamma` fold into one matrix for each image, so a map is multiplied once.
    """

    def __init__(self, channels: int, levels: int, identity_start: bool) -> None:
        super().__init__(channels, levels - 1, identity_start)
        self.steps = nn.ModuleList(PromptStep(channels) for _ in range(levels - 1))

    def forward(self, level: int, x: Tensor, coarser: Tensor) -> Tensor:
        """A level (N, C, H, W) and the finished level above it -> (N, C, H, W)."""
        matrix, shift = self.steps[level](x, coarser)
        if self.gamma is not None:
            matrix, shift = self.gamma[level, :, None] * matrix, self.gamma[level] * shift
        pixels = x.permute(0, 2, 3, 1).flatten(1, 2)
        # The identity stays out of the matrix, where half precision would round a small change away.
        change = torch.baddbmm(shift[:, None].to(x.dtype), pixels, matrix.mT.to(x.dtype))
        return x + change.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)
