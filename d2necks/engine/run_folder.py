"""The folder that a run writes."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TextIO

import yaml

from d2necks.engine.checkpoint import BEST, FINAL, POINTER, Checkpoint, periodic_checkpoints
from d2necks.engine.config import Config
from d2necks.engine.tensor_files import Damaged
from d2necks.errors import UserError
from d2necks.output import replacing


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    def own_files(self) -> list[Path]:
        """The files here that a run would write over."""
        named = (self.config, self.log, self.metrics, self.path / POINTER)
        return [*(file for file in named if file.exists()), *self.path.glob("model_*.pth")]

    @property
    def used(self) -> bool:
        return bool(self.own_files())

    def for_evaluation(self) -> "RunFolder":
        """The first of `eval`, `eval_2`, ... in this folder that is free."""
        folders = (RunFolder(self.path / ("eval" if n == 1 else f"eval_{n}")) for n in count(1))
        return next(folder for folder in folders if not folder.used)

    def contents(self) -> list[str]:
        """Enough to tell whether another process has worked here since."""
        return sorted(file.name for file in self.own_files() if file != self.log)

    def claim(self, log: TextIO, seen: list[str]) -> None:
        """Lock the open log, until it is closed or this process dies. Forked workers do not hold it."""
        try:
            if hasattr(os, "lockf"):
                log.seek(0)
                os.lockf(log.fileno(), os.F_TLOCK, 0)
        except (BlockingIOError, PermissionError) as error:
            raise UserError(
                f"another process is running in {self.path}. Stop it, or set another train.output_dir."
            ) from error
        except OSError:  # Some network file systems have no locks.
            pass
        if self.contents() != seen:
            raise UserError(f"another process has just written to {self.path}. Run the command again.")

    def open(self, config: Config, start: int) -> None:
        """Write the config, and forget the metrics of the steps that are about to be done again."""
        for leftover in self.path.glob(".model_*.pth.partial"):
            leftover.unlink()
        with replacing(self.config) as stream:
            yaml.safe_dump(config, stream, encoding="utf-8", allow_unicode=True, sort_keys=False)
        if self.metrics.exists():
            kept = [line for line, figures in self._metric_lines() if figures["iteration"] < start]
            with replacing(self.metrics) as stream:
                stream.writelines(kept)

    def _metric_lines(self) -> Iterator[tuple[bytes, dict[str, float]]]:
        """Without any that a kill or a full disk cut short."""
        for line in self.metrics.read_bytes().splitlines() if self.metrics.exists() else ():
            with suppress(ValueError):
                yield line + b"\n", json.loads(line)

    def scores_at(self, done: int) -> dict[str, float]:
        """The APs after this many steps, if they were measured."""
        lines = (figures for _, figures in self._metric_lines() if figures["iteration"] == done - 1)
        return {key: value for figures in lines for key, value in figures.items() if "/AP" in key}

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        """Named as in Detectron2, by the last step done, counted from 0. The latest `keep` of those stay."""
        name = f"model_{checkpoint.steps_done - 1:07d}.pth"
        file = self.path / (FINAL if checkpoint.steps_done == checkpoint.steps_planned else name)
        checkpoint.write(file)
        with replacing(self.path / POINTER) as stream:
            stream.write(file.name.encode())
        # A later one is a damaged one, which the run has gone back from.
        for old in [other for other in periodic_checkpoints(self.path) if other.name <= name][:-keep]:
            old.unlink()

    def best_score(self, val_digest: str) -> float:
        """One that was measured on other images or labels does not count."""
        if (self.path / BEST).exists():
            with suppress(Damaged):
                best = Checkpoint.read(self.path / BEST)
                if best.val_digest == val_digest:
                    return best.score or 0.0
        return -math.inf
