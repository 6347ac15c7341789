"""Timing several models against each other."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

LEAST_PASSES, MOST_PASSES = 3, 15
SECONDS = 3.0
"""For each model. Passes beyond the least stop after this long."""


class Latency(NamedTuple):
    """Milliseconds for one input, over the passes."""

    median: float
    low: float
    high: float


def time_in_turns(
    calls: Mapping[str, Callable[[Any], object]], inputs: Sequence[Any], warm_up: int = 1
) -> dict[str, Latency]:
    """The calls take turns on each input, so that a machine that gets busy or hot slows them all alike.

    A call must return only when its device has finished. The `warm_up` passes are not counted.
    """
    names = list(calls)

    def one_pass(number: int) -> dict[str, float]:
        spent = dict.fromkeys(names, 0.0)
        for index, x in enumerate(inputs):
            first = (number + index) % len(names)
            for name in names[first:] + names[:first]:
                began = time.perf_counter()
                calls[name](x)
                spent[name] += 1000 * (time.perf_counter() - began) / len(inputs)
        return spent

    for number in range(warm_up):
        one_pass(number)
    passes: list[dict[str, float]] = []
    deadline = time.monotonic() + SECONDS * len(names)
    while len(passes) < (MOST_PASSES if time.monotonic() < deadline else LEAST_PASSES):
        passes.append(one_pass(len(passes)))
    times = {name: [spent[name] for spent in passes] for name in names}
    return {name: Latency(statistics.median(own), min(own), max(own)) for name, own in times.items()}
