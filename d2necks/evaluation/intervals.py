"""Student's t interval on the mean of paired differences."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

CONFIDENCE = 0.95


class Difference(NamedTuple):
    """One pair has no spread, and so no interval: `low` and `high` are then None."""

    mean: float
    low: float | None
    high: float | None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


def _central_mass(angle: float, freedom: int) -> float:
    """P(|T| < sqrt(freedom) tan(angle)), which is a finite series for whole degrees of freedom."""
    odd = freedom % 2
    total, term = 0.0, math.cos(angle) if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total


def critical_t(freedom: int) -> float:
    """The t within which, on both sides of 0, the share `CONFIDENCE` of the distribution lies."""
    low, high = 0.0, math.pi / 2
    for _ in range(55):
        middle = (low + high) / 2
        low, high = (middle, high) if _central_mass(middle, freedom) < CONFIDENCE else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def paired_difference(scores: Sequence[float], baseline: Sequence[float]) -> Difference:
    """Of `scores` less `baseline`, where each index is one seed."""
    differences = [score - base for score, base in zip(scores, baseline, strict=True)]
    mean, count = statistics.fmean(differences), len(differences)
    if count < 2:
        return Difference(mean, None, None)
    reach = critical_t(count - 1) * statistics.stdev(differences) / math.sqrt(count)
    return Difference(mean, mean - reach, mean + reach)
