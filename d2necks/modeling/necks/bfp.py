"""The balanced feature pyramid of Libra R-CNN (Pang et al., 2019)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from d2necks.errors import UserError
from d2necks.layers import Neck, resize_like


class NonLocal(nn.Module):
    """Self-attention over a whole map, with one head and unscaled logits. It starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Conv2d(channels, channels, 1) for _ in range(4))
        for name, parameter in self.named_parameters():
            nn.init.normal_(parameter, std=0.01 if name.endswith("weight") and name != "out.weight" else 0.0)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (conv(x).flatten(2).mT[:, None] for conv in (self.query, self.key, self.value))
        attended = F.scaled_dot_product_attention(query, key, value, scale=1.0)
        return x + self.out(attended[:, 0].mT.reshape(x.shape))


class BFP(Neck):
    """Follows a pyramid: averages its levels at the size of `middle`, refines that, and adds it back."""

    def __init__(self, channels: int = 256, levels: int = 5, middle: int = 1) -> None:
        super().__init__([channels] * levels, channels)
        if not 0 <= middle < levels:
            raise UserError(f"BFP's middle must be from 0 to {levels - 1}, but is {middle}.")
        self.middle = middle
        self.refine = NonLocal(channels)

    def forward(self, features: Mapping[str, Tensor], image: Tensor | None = None) -> dict[str, Tensor]:
        maps = list(features.values())
        balanced = self.refine(torch.stack([_resize(x, maps[self.middle]) for x in maps]).mean(0))
        return {name: x + _resize(balanced, x) for name, x in features.items()}


def _resize(x: Tensor, like: Tensor) -> Tensor:
    height, width = like.shape[2:]
    shrinks = x.shape[2] > height or x.shape[3] > width
    return F.adaptive_max_pool2d(x, (height, width)) if shrinks else resize_like(x, like)
