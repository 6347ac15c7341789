"""The folder that a run writes."""

import json
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import yaml

from d2necks.engine.checkpoint import FINAL, POINTER, Checkpoint, periodic_checkpoints
from d2necks.engine.config import Config
from d2necks.output import make_folder, replacing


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

    def open(self, config: Config, start: int) -> None:
        """Write the config, and forget the metrics of the steps that are about to be done again."""
        make_folder(self.path)
        with replacing(self.config) as stream:
            yaml.safe_dump(config, stream, encoding="utf-8", allow_unicode=True, sort_keys=False)
        if self.metrics.exists():
            # A line with no end was cut short by a kill.
            lines = [line for line in self.metrics.read_bytes().splitlines(True) if line.endswith(b"\n")]
            with replacing(self.metrics) as stream:
                stream.writelines(line for line in lines if json.loads(line)["iteration"] < start)

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        """Named as in Detectron2, by the last step done, counted from 0. The latest `keep` of those stay."""
        final = checkpoint.steps_done == checkpoint.steps_planned
        file = self.path / (FINAL if final else f"model_{checkpoint.steps_done - 1:07d}.pth")
        checkpoint.write(file)
        with replacing(self.path / POINTER) as stream:
            stream.write(file.name.encode())
        for old in periodic_checkpoints(self.path)[:-keep]:
            old.unlink()
