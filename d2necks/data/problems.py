"""What is wrong with a data set. An error leaves its image out; a warning changes nothing."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from d2necks.errors import UserError

LISTED = 200
"""Of each kind. The rest are only counted."""


class Place(NamedTuple):
    file: str | Path
    line: int | None = None
    entry: str = ""
    """Such as 'annotation 12'."""

    def __str__(self) -> str:
        return ", ".join(filter(None, [str(self.file), f"line {self.line}" if self.line else "", self.entry]))


class Problem(NamedTuple):
    severity: str
    kind: str
    place: Place
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"

    @property
    def message(self) -> str:
        return f"{self.kind} ({self.detail})" if self.detail else self.kind


class FileError(UserError):
    """A fault that stops a whole file from being read."""

    def __init__(self, place: Place, cause: str) -> None:
        super().__init__(place, cause)
        self.place, self.cause = place, cause

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}."


@dataclass
class Problems:
    listed: list[Problem] = field(default_factory=list)
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By severity and kind."""

    def error(self, kind: str, place: Place, detail: str = "") -> None:
        self._add("error", kind, [(place, detail)], 1)

    def warning(self, kind: str, place: Place, detail: str = "") -> None:
        self._add("warning", kind, [(place, detail)], 1)

    def each(self, severity: str, kind: str, wrong: np.ndarray, place: Callable[[int], Place]) -> None:
        """One for each true value. Finding a place may be slow, so only those that are listed are found."""
        indices = np.flatnonzero(wrong).tolist()
        self._add(severity, kind, ((place(index), "") for index in indices), len(indices))

    def _add(self, severity: str, kind: str, found: Iterable[tuple[Place, str]], count: int) -> None:
        room = max(0, LISTED - self.counts[severity, kind])
        self.listed += [Problem(severity, kind, *parts) for parts in islice(found, room)]
        if count:
            self.counts[severity, kind] += count

    @property
    def errors(self) -> int:
        return sum(count for (severity, _), count in self.counts.items() if severity == "error")

    def summary(self) -> list[str]:
        """For each kind, its first problem and how many more there are."""
        first = {(problem.severity, problem.kind): problem for problem in reversed(self.listed)}
        return [f"{first[key]}{f'; and {n - 1} more' if n > 1 else ''}" for key, n in self.counts.items()]

    def refuse_errors(self) -> None:
        if self.errors:
            first = next(problem for problem in self.listed if problem.severity == "error")
            more = f" `d2necks check-data` lists all {self.errors} errors." if self.errors > 1 else ""
            raise UserError(f"{first}.{more} Correct it, or add data.skip_bad=True to leave such images out.")
