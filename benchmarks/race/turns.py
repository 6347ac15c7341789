"""Running contestants in turns, so that any drift in the machine's speed falls on all of them alike."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from statistics import median

Turn = Callable[[], object]
Times = dict[str, list[float]]
STEP = r"^(step |turn|.*Epoch\(train\))"
"""The line that ends a turn: d2necks', our workers', or MMEngine's."""


def race(turns: Mapping[str, Turn], rounds: int, warm_up: int = 1) -> Times:
    times: Times = {name: [] for name in turns}
    for _ in range(warm_up + rounds):
        for name, turn in turns.items():
            start = time.perf_counter()
            turn()
            times[name].append(time.perf_counter() - start)
    return {name: seconds[warm_up:] for name, seconds in times.items()}


class Paused:
    """An unchanged program, which runs only during its turns. A turn lasts for `lines` lines like `STEP`."""

    def __init__(self, command: Sequence[object], lines: int, one_core: bool) -> None:
        self.lines = lines
        self.output: list[str] = []
        core = {min(os.sched_getaffinity(0))}
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            preexec_fn=(lambda: os.sched_setaffinity(0, core)) if one_core else None,
        )
        self.send(signal.SIGSTOP)

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def __call__(self) -> None:
        self.send(signal.SIGCONT)
        left = self.lines
        for line in self.process.stdout or ():
            self.output.append(line)
            left -= bool(re.match(STEP, line))
            if not left:
                return self.send(signal.SIGSTOP)
        raise RuntimeError(f"{self.process.args!r} ended early:\n{''.join(self.output[-30:])}")


@contextmanager
def paused(
    commands: Mapping[str, Sequence[object]], lines: int = 1, one_core: bool = False
) -> Iterator[dict[str, Paused]]:
    programs: dict[str, Paused] = {}
    try:
        for name, command in commands.items():
            programs[name] = Paused(command, lines, one_core)
        with ThreadPoolExecutor(len(programs)) as threads:  # A first turn, so that they start side by side.
            list(threads.map(Paused.__call__, programs.values()))
        yield programs
    finally:
        for program in programs.values():
            program.send(signal.SIGKILL)
            program.process.communicate()


@dataclass(frozen=True)
class Row:
    work: str
    times: Times
    ours: str
    peers: Sequence[str]
    note: str = ""

    HEADER = ("Work", "Ours", "Seconds", "Peer", "Seconds", "Ratio", "Range", "Note")

    def cells(self) -> list[str]:
        """Against the peer with the lowest median. Each round gives one ratio."""
        peer = min((name for name in self.peers if name in self.times), key=lambda n: median(self.times[n]))
        own, theirs = self.times[self.ours], self.times[peer]
        ratios = [slow / fast for fast, slow in zip(own, theirs, strict=True)]
        spread = f"{min(ratios):.2f}-{max(ratios):.2f}"
        figures = f"{median(own):.3g}", peer, f"{median(theirs):.3g}", f"{median(ratios):.2f}", spread
        return [self.work, self.ours, *figures, self.note]
