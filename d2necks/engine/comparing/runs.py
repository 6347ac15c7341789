"""A comparison's runs, each in a folder that is named after all that its result depends on."""

import hashlib
import inspect
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import yaml
from torch import nn
from tqdm import tqdm

from d2necks.engine.checkpoint import FINAL, Checkpoint
from d2necks.engine.config import Config, leaves, resolve
from d2necks.engine.plan import Plan
from d2necks.engine.resume import INCIDENTAL, latest_readable
from d2necks.engine.run_folder import RunFolder
from d2necks.engine.targets import outline
from d2necks.engine.weights import locate
from d2necks.modeling.adapter import all_modules
from d2necks.output import make_folder, replacing

_LIBRARIES = ("torch.", "torchvision.", "timm.", "detectron2.")


@dataclass(frozen=True)
class Run:
    neck: str
    plan: Plan
    steps_done: int
    """When it was looked for."""

    @property
    def title(self) -> str:
        return f"{self.neck}, seed {self.plan.train.seed}"

    @property
    def final(self) -> Path:
        return self.plan.folder.path / FINAL

    @property
    def packages(self) -> list[str]:
        """Those that its config names, which has been vetted."""
        targets = [name for key, name in leaves(self.plan.config) if key.endswith("._target_")]
        return sorted({name.partition(".")[0] for name in targets})

    def scores(self) -> dict[str, float]:
        """At the last step. There are none until the run has finished."""
        return self.plan.folder.scores_at(self.plan.steps)

    @property
    def finished(self) -> bool:
        return self.steps_done == self.plan.steps and bool(self.scores())

    def write_config(self) -> None:
        """Then `train --resume` starts the run, or goes on with it."""
        make_folder(self.plan.folder.path)
        with replacing(self.plan.folder.config) as stream:
            yaml.safe_dump(self.plan.config, stream, encoding="utf-8", allow_unicode=True, sort_keys=False)


def _essentials(config: Config) -> dict[str, object]:
    return {key: value for key, value in leaves(config) if key not in INCIDENTAL}


def _files_digest(files: Iterable[str | Path]) -> str:
    digest = hashlib.sha256()
    for file in tqdm(list(files), "reading the data", unit="file", delay=2, leave=False, disable=None):
        with Path(file).open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def _code_digest(config: Config) -> str:
    """Of the files that define the model's layers, so that a neck that was edited is trained again."""
    classes = [kind for layer in all_modules(outline(config)) for kind in type(layer).__mro__]
    own = [
        kind for kind in classes if issubclass(kind, nn.Module) and not kind.__module__.startswith(_LIBRARIES)
    ]
    return _files_digest(dict.fromkeys(map(inspect.getfile, own)))


class Shelf:
    """Finds the runs of one data set and one set of starting weights, and places new ones beside them."""

    def __init__(self, folder: Path, base: Plan) -> None:
        self.folder = folder
        dataset, start = base.dataset, base.train.init_checkpoint
        files = [
            *dataset.train.files.tolist(),
            *dataset.val.files.tolist(),
            *([locate(start)] if start else []),
        ]
        files += sorted(base.semantic_maps.folder.glob("*.png")) if base.semantic_maps else []
        self.labels = dataset.digest(), dataset.digest(of_val=True)
        # Batch norms take their statistics from one rank's share, so the ranks count too.
        self.inputs = [*self.labels, _files_digest(files), base.steps, base.cluster.world_size]

    def _is_of(self, checkpoint: Checkpoint, plan: Plan) -> bool:
        """A user may have resumed the run by hand, with another learning rate or other labels."""
        same_labels = (checkpoint.data_digest, checkpoint.val_digest) == self.labels
        return same_labels and _essentials(resolve(checkpoint.config)) == _essentials(plan.config)

    def runs(self, neck: str, plan: Plan, seeds: Iterable[int]) -> list[Run]:
        """Nothing is written."""
        inputs = [*self.inputs, _code_digest(plan.config)]
        return [self._run(neck, plan, seed, inputs) for seed in seeds]

    def _run(self, neck: str, plan: Plan, seed: int, inputs: list[object]) -> Run:
        train = plan.config["train"] | {"seed": seed}
        essentials = json.dumps([_essentials(plan.config | {"train": train}), inputs], sort_keys=True)
        name = f"{neck}-seed{seed}-{hashlib.sha256(essentials.encode()).hexdigest()[:10]}"
        for number in count(1):
            folder = RunFolder(self.folder / (name if number == 1 else f"{name}-{number}"))
            config = plan.config | {"train": train | {"output_dir": str(folder.path)}}
            own = replace(plan, config=config, folder=folder)
            _, checkpoint, _ = latest_readable(folder)
            if checkpoint is None or self._is_of(checkpoint, own):
                break
        return Run(neck, own, checkpoint.steps_done if checkpoint else 0)
