"""The first pyramid vision transformer (Wang et al., 2021). timm has only the second."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from d2necks.modeling.backbones.base import STAGES, BottomUp, rename
from d2necks.modeling.backbones.transformer import Block, PatchEmbedding, drop_path_rates, reset_linears

EPS = 1e-6
HEADS, PATCHES, REDUCTIONS, MLP_RATIOS = (1, 2, 5, 8), (4, 2, 2, 2), (8, 4, 2, 1), (8, 8, 4, 4)
GRIDS = (56, 28, 14, 7)
"""The sides of the learned positions: those of an image of 224."""


class ReducedAttention(nn.Module):
    """The keys and values come from the map, made smaller by `reduction` on each side."""

    def __init__(self, width: int, heads: int, reduction: int) -> None:
        super().__init__()
        self.heads = heads
        self.q = nn.Linear(width, width)
        self.kv = nn.Linear(width, 2 * width)
        self.proj = nn.Linear(width, width)
        self.sr = nn.Conv2d(width, width, reduction, reduction) if reduction > 1 else nn.Identity()
        self.norm = nn.LayerNorm(width, EPS) if reduction > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.norm(self.sr(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))
        query, key, value = (
            part.flatten(1, 2).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (self.q(x), *self.kv(reduced).chunk(2, -1))
        )
        return self.proj(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).reshape(x.shape))


class PVT(BottomUp):
    """By default PVT-Tiny. Small has `depths` [3, 4, 6, 3]. `width` is that of one attention head."""

    def __init__(
        self,
        depths: Sequence[int] = (2, 2, 2, 2),
        out_features: Sequence[str] = STAGES,
        width: int = 64,
        drop_path: float = 0.1,
    ) -> None:
        super().__init__()
        widths, rates = [width * heads for heads in HEADS], drop_path_rates(drop_path, depths)
        self.declare_outputs(out_features, widths)
        for i, (before, dim, depth) in enumerate(zip([3, *widths[:-1]], widths, depths, strict=True)):
            blocks = [
                Block(ReducedAttention(dim, HEADS[i], REDUCTIONS[i]), dim, MLP_RATIOS[i], next(rates), EPS)
                for _ in range(depth)
            ]
            self.add_module(f"patch_embed{i + 1}", PatchEmbedding(before, dim, PATCHES[i], EPS))
            self.register_parameter(
                f"pos_embed{i + 1}", nn.Parameter(0.02 * torch.randn(1, GRIDS[i] ** 2, dim))
            )
            self.add_module(f"block{i + 1}", nn.Sequential(*blocks))
        reset_linears(self)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        x, outputs = image, {}
        for stage, (name, side) in enumerate(zip(STAGES, GRIDS, strict=True), 1):
            tokens = getattr(self, f"patch_embed{stage}")(x)
            grid = getattr(self, f"pos_embed{stage}").unflatten(1, (side, side)).permute(0, 3, 1, 2)
            positions = F.interpolate(grid, tokens.shape[1:3], mode="bilinear").permute(0, 2, 3, 1)
            x = outputs[name] = getattr(self, f"block{stage}")(tokens + positions).permute(0, 3, 1, 2)
        return {name: outputs[name] for name in self._out_features}

    def rename_classifier_weights(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """From the authors' release, whose last stage starts with a class token."""
        kept = rename(state, [], drop=r"^(head\.|norm\.|cls_token)")
        return {name: x[:, -(GRIDS[3] ** 2) :] if name == "pos_embed4" else x for name, x in kept.items()}

    def blocks(self) -> Iterable[nn.Module]:
        return [module for module in self.modules() if isinstance(module, Block)]
