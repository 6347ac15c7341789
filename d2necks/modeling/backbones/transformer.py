"""The parts that Swin and PVT share. Maps are channels-last tokens, (N, H, W, C)."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torchvision.ops import StochasticDepth


class PatchEmbedding(nn.Module):
    def __init__(self, in_channels: int, width: int, patch: int, eps: float) -> None:
        super().__init__()
        self.proj = nn.Conv2d(in_channels, width, patch, patch)
        self.norm = nn.LayerNorm(width, eps)

    def forward(self, x: Tensor) -> Tensor:
        """(N, C, H, W) -> tokens."""
        return self.norm(self.proj(x).permute(0, 2, 3, 1))


class Block(nn.Module):
    """Attention, then an MLP, each after a norm and beside a shortcut."""

    def __init__(
        self, attention: nn.Module, width: int, mlp_ratio: int, drop_path: float, eps: float
    ) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, eps)
        self.attn = attention
        self.norm2 = nn.LayerNorm(width, eps)
        hidden = mlp_ratio * width
        self.mlp = nn.Sequential(
            OrderedDict(fc1=nn.Linear(width, hidden), act=nn.GELU(), fc2=nn.Linear(hidden, width))
        )
        self.drop_path = StochasticDepth(drop_path, "row")

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop_path(self.attn(self.norm1(x)))
        return x + self.drop_path(self.mlp(self.norm2(x)))


def drop_path_rates(last: float, depths: Sequence[int]) -> Iterator[float]:
    """One for each block, rising evenly from 0."""
    return iter(torch.linspace(0, last, sum(depths), device="cpu").tolist())


def reset_linears(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=0.02)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
