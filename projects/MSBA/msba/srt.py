"""The semantic-aware refinement transformer, Eq. 6-9."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from d2necks.errors import UserError
from d2necks.layers import Stage, at_least_float32


def sine_positions(x: Tensor) -> Tensor:
    """(N, C, H, W) -> (C, H, W): a quarter each of sin(row), cos(row), sin(column), cos(column)."""
    channels, height, width = x.shape[1:]
    bands, rows, columns = (
        torch.arange(n, dtype=x.dtype, device=x.device) for n in (channels // 4, height, width)
    )
    frequencies = (10000.0 ** (-bands / (channels // 4)))[:, None, None]
    rows, columns = torch.broadcast_tensors(frequencies * rows[:, None], frequencies * columns)
    return torch.cat([rows.sin(), rows.cos(), columns.sin(), columns.cos()])


def _tokens(x: Tensor) -> Tensor:
    return x.flatten(2).transpose(1, 2)


class RefinementTransformer(Stage):
    """One encoder layer whose queries see the map, its average pool and its max pool under one softmax."""

    def __init__(self, channels: int, heads: int, identity_start: bool) -> None:
        super().__init__(channels, 1, identity_start)
        if heads < 1 or channels % heads or channels % 4:
            raise UserError(f"MSBA's {channels} channels must be a multiple of 4 and of its {heads} heads.")
        self.heads = heads
        self.query = nn.Linear(channels, channels)
        # The softmax would cancel a bias on the keys.
        self.key = nn.Linear(channels, channels, bias=False)
        self.value = nn.Linear(channels, channels)
        self.project = nn.Linear(channels, channels)
        self.attention_norm = nn.LayerNorm(channels)
        self.ffn = nn.Sequential(
            nn.Linear(channels, 4 * channels), nn.ReLU(inplace=True), nn.Linear(4 * channels, channels)
        )
        self.ffn_norm = nn.LayerNorm(channels)

    def forward(self, top: Tensor) -> Tensor:
        """(N, C, H, W) -> (N, C, H, W)."""
        x = at_least_float32(top)
        x = x + sine_positions(x)
        states = (x, F.avg_pool2d(x, 2, ceil_mode=True), F.max_pool2d(x, 2, ceil_mode=True))
        tokens, context = _tokens(x), torch.cat([_tokens(state) for state in states], 1)
        q, k, v = (
            t.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for t in (self.query(tokens), self.key(context), self.value(context))
        )
        attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)  # Eq. 8-9
        tokens = self.attention_norm(tokens + self.project(attended))  # Eq. 6
        tokens = self.ffn_norm(tokens + self.ffn(tokens))  # Eq. 7
        return self.blend(0, top, tokens.transpose(1, 2).unflatten(2, top.shape[2:]))
