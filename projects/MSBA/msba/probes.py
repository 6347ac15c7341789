"""What `d2necks report` shows of MSBA."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from d2necks.layers.probe import Probe, Reading, Record
from msba.cwp import ChannelPrompt
from msba.mcf import CascadedFusion
from msba.plf import PixelFilter
from msba.srt import RefinementTransformer

IMAGE_GATE = Reading("Gate", "The weight of the image's own features against the backbone's.")
GATE = Reading("Gate", "The weight of the projected map against the guided one.")
FILTER = Reading(
    "Pixel filter", "Where this level tells the next coarser one to look: the mean over channels."
)
ATTENTION = Reading("Attention", "How much the top level attends to each place. Even attention is 1.")


def _watch_gates(gates: Iterable[Any], reading: Reading, levels: Sequence[int], record: Record) -> None:
    def watched(alpha: Any, level: int, means: Tensor) -> Tensor:
        record(reading, level, (values := alpha(means))[0])
        return values

    for gate, level in zip(gates, levels, strict=True):
        gate.alpha = partial(watched, gate.alpha, level)


def _fusion(stage: CascadedFusion, levels: Sequence[int], record: Record) -> None:
    _watch_gates(stage.gates, IMAGE_GATE, levels, record)


def _prompt(stage: ChannelPrompt, levels: Sequence[int], record: Record) -> None:
    _watch_gates((step.gate for step in stage.steps), GATE, levels, record)


def _filter(stage: PixelFilter, levels: Sequence[int], record: Record) -> None:
    def hook(level: int, _: object, inputs: tuple[Tensor], phi: Tensor) -> None:
        record(FILTER, level, (phi + phi.tanh() * inputs[0]).tanh().relu()[0].mean(0))  # Eq. 10

    for conv, level in zip(stage.filters, levels, strict=True):
        conv.register_forward_hook(partial(hook, level - 1))
    _watch_gates(stage.gates, GATE, levels, record)


def _transformer(stage: RefinementTransformer, levels: Sequence[int], record: Record) -> None:
    heads: dict[object, Tensor] = {}

    def keep(linear: object, _: object, tokens: Tensor) -> None:
        heads[linear] = tokens[0].unflatten(1, (stage.heads, -1)).transpose(0, 1)

    def hook(_: object, inputs: tuple[Tensor], __: object) -> None:
        height, width = inputs[0].shape[2:]
        q, k = heads[stage.query], heads[stage.key]
        received = (q @ k.mT / q.shape[2] ** 0.5).softmax(2).mean((0, 1))  # Eq. 8
        # What a pooled token receives is shared among the pixels that it was pooled from.
        cell = (torch.arange(height)[:, None] // 2 * ((width + 1) // 2) + torch.arange(width) // 2).flatten()
        pooled = received[len(cell) :].view(2, -1).sum(0) / cell.bincount()
        record(ATTENTION, levels[0], len(cell) * (received[: len(cell)] + pooled[cell]).view(height, width))

    stage.query.register_forward_hook(keep)
    stage.key.register_forward_hook(keep)
    stage.register_forward_hook(hook)


PROBES = {
    CascadedFusion: Probe("MSBA: multi-resolution cascaded fusion (MCF)", attach=_fusion),
    RefinementTransformer: Probe("MSBA: refinement transformer (SRT)", slice(-1, None), _transformer),
    PixelFilter: Probe("MSBA: pixel-level filter (PLF)", slice(1, None), _filter),
    ChannelPrompt: Probe("MSBA: channel-wise prompt (CWP)", slice(-1), _prompt),
}
