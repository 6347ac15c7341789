"""The scores of several necks on the same seeds, and what can be concluded from them."""

import statistics
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from d2necks.evaluation.cost import Cost
from d2necks.evaluation.intervals import CONFIDENCE, Difference, paired_difference
from d2necks.evaluation.latency import Latency

BASELINE = "fpn"
METRICS = {
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
    "ap_small": "APs",
    "ap_medium": "APm",
    "ap_large": "APl",
}
"""The names in `compare.json`, and those in a run's `metrics.json`."""


class Task(NamedTuple):
    prefix: str
    """Of its metrics in `compare.json`."""
    name: str
    """In `metrics.json`."""
    title: str

    @property
    def ap(self) -> str:
        return f"{self.prefix}ap"


TASKS = (Task("", "bbox", "box AP"), Task("mask_", "segm", "mask AP"))


def scores_by_seed(runs: list[dict[str, float]]) -> dict[str, list[float]]:
    """From each run's last metrics. A size with no val object has no entry, nor do masks without any."""
    keys = {task.prefix + ours: f"{task.name}/{theirs}" for task in TASKS for ours, theirs in METRICS.items()}
    return {ours: [run[key] for run in runs] for ours, key in keys.items() if all(key in run for run in runs)}


@dataclass(frozen=True)
class NeckResult:
    scores: dict[str, list[float]]
    """For each metric, each seed's."""
    cost: Cost
    latency: Latency
    runs: list[str]
    """Each seed's folder, relative to the comparison's."""

    def mean(self, metric: str) -> float:
        return statistics.fmean(self.scores[metric])


def signed(value: float) -> str:
    """To one decimal, or to as many as show that it is not 0: an interval's end must show its side."""
    places = next((places for places in (1, 2, 3) if round(value, places)), 0)
    return f"{value:+.{places}f}" if places else "0.0"


@dataclass(frozen=True)
class Comparison:
    necks: dict[str, NeckResult]
    """`BASELINE` is one of them."""
    seeds: list[int]
    setting: dict[str, str]
    """What was trained, on which data, and how it was timed."""

    @property
    def tasks(self) -> list[Task]:
        return [task for task in TASKS if task.ap in self.necks[BASELINE].scores]

    @property
    def others(self) -> list[str]:
        return [name for name in self.necks if name != BASELINE]

    def difference(self, neck: str, metric: str, other: str = BASELINE) -> Difference:
        return paired_difference(self.necks[neck].scores[metric], self.necks[other].scores[metric])

    def verdict(self, neck: str, task: Task, other: str = BASELINE) -> str:
        mean, low, high = difference = self.difference(neck, task.ap, other)
        if low is None or high is None:
            return (
                f"One seed cannot tell {neck} from {other}: the difference is {signed(mean)} {task.title}, "
                "and no interval is possible."
            )
        figures = f"{signed(mean)} {task.title} ({CONFIDENCE:.0%} interval {signed(low)} to {signed(high)})"
        if difference.excludes_zero:
            return f"{neck} is {'better' if mean > 0 else 'worse'} than {other} here: {figures}."
        return f"These {len(self.seeds)} seeds cannot tell {neck} from {other}: the difference is {figures}."

    def verdicts(self, task: Task) -> list[str]:
        """Each neck against FPN, and then the one with the highest mean against the rest."""
        lines = [self.verdict(neck, task) for neck in self.others]
        leader = max(self.necks, key=lambda name: self.necks[name].mean(task.ap))
        if leader != BASELINE and len(self.seeds) > 1:
            lines += [self.verdict(leader, task, other) for other in self.others if other != leader]
        return lines

    @property
    def caveat(self) -> str:
        if len(self.seeds) == 1:
            return "A single seed says nothing of how much AP moves by chance. Use --seeds 3 or more."
        return (
            "An interval covers the chance in training, on these val images; more seeds narrow it. "
            f"Each holds {CONFIDENCE:.0%} of the time on its own, so among many, expect a few to miss."
        )

    def as_json(self) -> dict[str, Any]:
        necks = {
            name: {
                **neck.scores,
                "mean": {metric: neck.mean(metric) for metric in neck.scores},
                "difference": {
                    metric: self.difference(name, metric)._asdict()
                    for metric in neck.scores
                    if name != BASELINE
                },
                "parameters": neck.cost.parameters,
                "gmacs": neck.cost.gmacs,
                "latency_ms": neck.latency._asdict(),
                "runs": neck.runs,
            }
            for name, neck in self.necks.items()
        }
        pairs = [
            {
                "neck": neck,
                "other": other,
                "metric": task.ap,
                **self.difference(neck, task.ap, other)._asdict(),
            }
            | {"verdict": self.verdict(neck, task, other)}
            for task in self.tasks
            for other, neck in combinations([BASELINE, *self.others], 2)
        ]
        return {
            "baseline": BASELINE,
            "seeds": self.seeds,
            "confidence": CONFIDENCE,
            "setting": self.setting,
            "necks": necks,
            "pairs": pairs,
        }
