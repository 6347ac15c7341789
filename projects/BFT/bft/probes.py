"""What `d2necks report` shows of BFT."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from bft.constructor import Constructor
from bft.mlcs import LevelAttention
from bft.mrfe import FieldExtractor
from d2necks.layers.probe import Probe, Reading, Record

CHANNELS = Reading("Channel attention", "The weight of each channel, from 0 to 1.")
SPACE = Reading("Spatial attention", "The weight of each place, from 0 to 1.")


def _attention(stage: LevelAttention, levels: Sequence[int], record: Record) -> None:
    def channels(_: object, __: object, weights: Sequence[Tensor]) -> None:
        for level, own in zip(levels, weights, strict=True):
            record(CHANNELS, level, own[0].flatten())

    def space(level: int, _: object, __: object, weights: Tensor) -> None:
        record(SPACE, level, weights[0, 0])

    if stage.channel is not None:
        stage.channel.register_forward_hook(channels)
    for attention, level in zip(stage.spatial or (), levels, strict=False):
        attention.register_forward_hook(partial(space, level))


PROBES = {
    FieldExtractor: Probe("BFT: multiple receptive fields feature extractor (MRFE)"),
    Constructor: Probe("BFT: feature constructor"),
    LevelAttention: Probe("BFT: channel and spatial attention (MLCS)", attach=_attention),
}
