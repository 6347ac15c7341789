"""Timing a training command, and printing a table of results."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

TRAIN = ("-m", "d2necks", "train")


def last_metrics(run: Path) -> dict[str, float]:
    return json.loads((run / "metrics.json").read_text().splitlines()[-1])


def train(
    config: str, run: Path, overrides: Sequence[str], program: Sequence[str] = TRAIN
) -> dict[str, float]:
    """The run's last metrics, and its wall time under "minutes"."""
    arguments = [f"--config-file={config}", f"train.output_dir={run}", *overrides]
    start = time.monotonic()
    subprocess.run([sys.executable, *program, *arguments], check=True)
    minutes = (time.monotonic() - start) / 60
    return last_metrics(run) | {"minutes": minutes}


def figures(metrics: dict[str, float], names: Iterable[str]) -> list[str]:
    return [f"{metrics[name]:.1f}" if name in metrics else "" for name in names]


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)))
