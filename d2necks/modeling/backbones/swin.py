"""The Swin transformer (Liu et al., 2021), in its form for detection.

It pads a map to whole windows and then shifts it, always. timm's classifier shifts first, and torchvision's
does not shift a map that one window covers, so both give other outputs.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from d2necks.modeling.backbones.base import STAGES, BottomUp, Rules, rename
from d2necks.modeling.backbones.transformer import Block, PatchEmbedding, drop_path_rates, reset_linears

EPS = 1e-5
DERIVED = r"relative_position_index|attn_mask"
"""Buffers that other implementations store, and that follow from the window's size."""


def _windows(x: Tensor, size: int) -> Tensor:
    """(N, H, W, C) -> (N, windows, size^2, C)."""
    return x.unflatten(2, (-1, size)).unflatten(1, (-1, size)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


class WindowAttention(nn.Module):
    def __init__(self, width: int, heads: int, window: int, shift: int) -> None:
        super().__init__()
        self.heads, self.window, self.shift = heads, window, shift
        self.relative_position_bias_table = nn.Parameter(0.02 * torch.randn((2 * window - 1) ** 2, heads))
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def _bias(self, height: int, width: int) -> Tensor:
        """(1, windows x heads, size^2, size^2): for relative positions, and across the shift's seams."""
        size, table = self.window, self.relative_position_bias_table
        token = torch.arange(size**2, device=table.device)
        place = token // size * (2 * size - 1) + token % size
        bias = table[place[:, None] - place + len(table) // 2].permute(2, 0, 1)
        rows, columns = (torch.arange(n, device=table.device) >= n - self.shift for n in (height, width))
        regions = _windows((2 * rows[:, None] + columns)[None, :, :, None], size)[0]
        return (bias - 100.0 * (regions != regions.mT)[:, None]).flatten(0, 1)[None]

    def forward(self, x: Tensor) -> Tensor:
        size, (batch, height, width, channels) = self.window, x.shape
        x = F.pad(x, (0, 0, 0, -width % size, 0, -height % size))
        rows, columns = x.shape[1:3]
        x = x.roll((-self.shift, -self.shift), (1, 2)) if self.shift else x
        qkv = self.qkv(_windows(x, size)).unflatten(3, (3, self.heads, -1))
        query, key, value = qkv.permute(3, 0, 1, 4, 2, 5).flatten(2, 3)
        x = F.scaled_dot_product_attention(query, key, value, self._bias(rows, columns).to(query.dtype))
        x = x.reshape(batch, rows // size, columns // size, self.heads, size, size, -1)
        x = x.permute(0, 1, 4, 2, 5, 3, 6).reshape(batch, rows, columns, channels)
        x = x.roll((self.shift, self.shift), (1, 2)) if self.shift else x
        return self.proj(x[:, :height, :width])


class PatchMerging(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * width, EPS)
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        corners = [x[:, row::2, column::2] for column in (0, 1) for row in (0, 1)]
        return self.reduction(self.norm(torch.cat(corners, -1)))


class Swin(BottomUp):
    """By default Swin-T. Swin-S has `depths` [2, 2, 18, 2]. The image's sides are multiples of 32."""

    def __init__(
        self,
        depths: Sequence[int] = (2, 2, 6, 2),
        out_features: Sequence[str] = STAGES,
        width: int = 96,
        heads: Sequence[int] = (3, 6, 12, 24),
        window: int = 7,
        drop_path: float = 0.2,
    ) -> None:
        super().__init__()
        widths, rates = [width * 2**index for index in range(4)], drop_path_rates(drop_path, depths)
        self.declare_outputs(out_features, widths)
        self.patch_embed = PatchEmbedding(3, width, 4, EPS)
        self.layers: Any = nn.ModuleList()
        for index, (name, dim, depth, count) in enumerate(zip(STAGES, widths, depths, heads, strict=True)):
            attentions = [WindowAttention(dim, count, window, i % 2 * (window // 2)) for i in range(depth)]
            blocks = nn.Sequential(*(Block(attention, dim, 4, next(rates), EPS) for attention in attentions))
            merging = PatchMerging(dim) if index < 3 else nn.Identity()
            self.layers.append(nn.ModuleDict({"blocks": blocks, "downsample": merging}))
            if name in out_features:
                self.add_module(f"norm{index}", nn.LayerNorm(dim, EPS))
        reset_linears(self)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        x, outputs = self.patch_embed(image), {}
        for index, (name, layer) in enumerate(zip(STAGES, self.layers, strict=True)):
            x = layer.blocks(x)
            if name in self._out_features:
                outputs[name] = getattr(self, f"norm{index}")(x).permute(0, 3, 1, 2)
            x = layer.downsample(x)
        return outputs

    def rename_classifier_weights(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """From the authors' release, or from timm, which keeps each merging with the stage after it."""
        earlier: Rules = [(r"layers\.(\d)\.downsample", lambda m: f"layers.{int(m[1]) - 1}.downsample")]
        from_timm = "layers.3.downsample.norm.weight" in state
        return rename(state, earlier if from_timm else [], drop=rf"^(head|norm)\.|{DERIVED}")

    def beyond_the_classifier(self) -> list[str]:
        return [name for name in self.state_dict() if name.startswith("norm")]

    def blocks(self) -> Iterable[nn.Module]:
        return [module for module in self.modules() if isinstance(module, Block)]
