"""The necks' fast forms against the papers' literal equations, at one precision and in one layout."""

import runpy
from collections.abc import Callable, Iterator
from functools import cache, partial

import torch
from torch import Tensor

from bft.mlcs import SpatialAttention
from d2necks.engine.hardware import Hardware, keep_freed_memory
from d2necks.layers import full_precision
from msba import MSBA
from race.inputs import HERE
from race.steps import RESNET_50, Forward, convolutions, peak_bytes, placed, random_map, step
from race.turns import Row, race


def _literal(name: str) -> Callable[..., Tensor]:
    """The tests' reference. Its table of positions, which it fills in Python, is made only once."""
    function = runpy.run_path(str(HERE.parents[1] / "tests/necks/literal.py"))[name]
    positions, device = function.__globals__["positions"], Hardware.choose().device
    function.__globals__["positions"] = cache(lambda *shape: positions(*shape).to(device, torch.float32))
    return function


def _compare(work: str, ours: Forward, peer: str, theirs: Forward, hardware: Hardware, rounds: int) -> Row:
    name = str(hardware.dtype).removeprefix("torch.")
    steps = {name: partial(step, ours, hardware), peer: partial(step, theirs, hardware)}
    times = race(steps, rounds, warm_up=2)
    own, other = (peak_bytes(each, hardware.device) for each in steps.values())
    limit = f"; {convolutions(steps[name], hardware)}" if hardware.device.type == "cpu" else ""
    return Row(work, times, name, [peer], f"{own / other:.2f} of the memory{limit}")


def msba(hardware: Hardware, rounds: int) -> Row:
    neck, image = placed(MSBA(RESNET_50), hardware), random_map(3, 0, hardware)
    maps = [random_map(channels, level, hardware) for level, channels in enumerate(RESNET_50, 2)]
    named, literal = dict(enumerate(maps)), partial(_literal("msba"), neck, maps, image)
    return _compare(
        "MSBA, P2-P5", lambda: neck(named, image).values(), "its literal equations", literal, hardware, rounds
    )


def spatial_attention(hardware: Hardware, rounds: int) -> Row:
    module, literal = placed(SpatialAttention(256), hardware), _literal("spatial_weight")
    maps = [random_map(256, level, hardware) for level in range(3, 8)]

    def deformed() -> list[Tensor]:
        """The operator has no bfloat16."""
        with full_precision(maps[0]):
            return [literal(module, x.float()) for x in maps]

    work = "BFT's spatial attention, P3-P7"
    return _compare(work, lambda: map(module, maps), "`deform_conv2d`", deformed, hardware, min(rounds, 3))


def necks(rounds: int) -> Iterator[Row]:
    keep_freed_memory()
    for measure in (msba, spatial_attention):
        for hardware in dict.fromkeys(map(Hardware.choose, ("auto", "fp32"))):
            yield measure(hardware, rounds)
