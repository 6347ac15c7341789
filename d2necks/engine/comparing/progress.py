"""Telling the user how far a comparison is, and how long the rest will take."""

import time

from d2necks.engine.comparing.runs import Run
from d2necks.engine.comparing.trial import Pace
from d2necks.output import printable


def say(text: str) -> None:
    print(printable(text), flush=True)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.{1 if seconds < 10 * length else 0}f} {unit}"
    return f"{max(1, seconds):.0f} s"


def time_side_by_side(lengths: list[float], jobs: int) -> float:
    """Each is taken, in order, by the first of `jobs` to be free."""
    ends = [0.0] * jobs
    for length in lengths:
        ends[ends.index(min(ends))] += length
    return max(ends)


class Progress:
    """The trials' estimate is scaled by how long the finished runs really took."""

    def __init__(self, runs: list[Run], paces: dict[str, Pace], jobs: int) -> None:
        self.expected = {run.title: paces[run.neck].seconds_left(run) for run in runs}
        self.jobs = jobs
        self.began: dict[str, float] = {}
        self.took: dict[str, float] = {}

    def time_left(self) -> str:
        scale = sum(self.took.values()) / sum(map(self.expected.__getitem__, self.took)) if self.took else 1
        now = time.monotonic()
        lengths = [
            max(0, scale * seconds - (now - self.began.get(title, now)))
            for title, seconds in self.expected.items()
            if title not in self.took
        ]
        return duration(time_side_by_side(lengths, self.jobs))

    def starting(self, run: Run) -> None:
        self.began[run.title] = time.monotonic()
        resumed = f", from step {run.steps_done}" if run.steps_done else ""
        place = f"{len(self.began)} of {len(self.expected)}"
        say(f"\nRun {place}: {run.title}{resumed}, in {run.plan.folder.path}")

    def done(self, run: Run) -> None:
        self.took[run.title] = took = time.monotonic() - self.began[run.title]
        left = f" About {self.time_left()} left." if len(self.took) < len(self.expected) else ""
        say(f"{run.title}: AP {run.scores()['bbox/AP']:.1f}, in {duration(took)}.{left}")
