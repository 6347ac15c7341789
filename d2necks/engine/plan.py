"""Everything that is settled before the ranks start: the config fitted to the data, and the steps."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from d2necks.data.dataset import Dataset, trainable
from d2necks.data.layout import load_dataset
from d2necks.data.loader import steps_per_epoch, without_backgrounds
from d2necks.engine.checkpoint import Checkpoint
from d2necks.engine.config import Config, differences, leaves, resolve
from d2necks.engine.launch import Cluster
from d2necks.engine.overrides import parse_text, split_overrides
from d2necks.engine.run_folder import RunFolder
from d2necks.engine.schedule import Schedule, peak_lr
from d2necks.engine.settings import DataSettings, ScheduleSettings, TrainSettings
from d2necks.engine.sources import for_evaluation, for_training
from d2necks.errors import UserError, some
from d2necks.modeling.backbones.resnet import FROZEN_NORMS

EVALUATIONS = 12
"""By default a run is evaluated and saved at most this often, at the ends of epochs."""

# The data's place may change, as its digest is compared.
_FREE_AT_RESUME = {
    *(f"data.{key}" for key in ("root", "train_json", "val_json", "train_images", "val_images", "workers")),
    *(f"train.{key}" for key in ("output_dir", "accumulate", "precision", "keep_checkpoints")),
    *(f"train.{key}_period" for key in ("checkpoint", "eval", "log")),
}


@dataclass(frozen=True)
class Plan:
    config: Config
    dataset: Dataset
    cluster: Cluster
    folder: RunFolder
    checkpoint: Path | None
    """To resume from, or to evaluate."""
    notes: list[str]

    @property
    def data(self) -> DataSettings:
        return DataSettings(**self.config["data"])

    @property
    def train(self) -> TrainSettings:
        return TrainSettings(**self.config["train"])

    @property
    def epoch_steps(self) -> int:
        return steps_per_epoch(len(self.dataset.train), self.train.batch_size)

    @property
    def steps(self) -> int:
        return self.train.max_iter or max(1, round(self.train.epochs * self.epoch_steps))

    @property
    def schedule(self) -> Schedule:
        return Schedule(ScheduleSettings(**self.config["schedule"]), peak_lr(self.config), self.steps)

    def period(self, setting: int | None) -> int:
        """In steps. None is automatic, and 0 is only at the end."""
        automatic = self.epoch_steps * math.ceil(self.steps / self.epoch_steps / EVALUATIONS)
        return automatic if setting is None else setting or self.steps


def plan_training(config_file: str | None, overrides: list[str], cluster: Cluster, resume: bool) -> Plan:
    pairs = split_overrides(overrides)
    sources = for_training(config_file, pairs, resume)
    train = TrainSettings(**resolve(sources.config)["train"])
    shares = cluster.world_size * train.accumulate
    if train.batch_size % shares:
        raise UserError(
            f"train.batch_size={train.batch_size} is the total, and does not divide among "
            f"{cluster.world_size} rank(s) with train.accumulate={train.accumulate}. "
            f"Use a multiple of {shares}."
        )
    if train.from_scratch and parse_text(pairs.get("train.init_checkpoint", "")):
        raise UserError("train.init_checkpoint would not be loaded: set train.from_scratch=False to use it.")
    if not (train.from_scratch or train.init_checkpoint):
        raise UserError("the backbone has no weights. Set train.init_checkpoint, or train.from_scratch=True.")

    config, dataset = _fit_to_data(sources.config, sources.folder)
    if not trainable(dataset.train.objects).any():
        raise UserError(
            f"the train split of {config['data']['root']} has no boxes, or only crowds (iscrowd)."
        )
    notes = []
    if sources.checkpoint:
        _check_resume(Checkpoint.read(sources.checkpoint), sources.checkpoint, config, dataset)
    elif resume:
        notes.append(f"{sources.folder.path} holds no checkpoint to resume from, so the run starts at step 0")
    return Plan(config, dataset, cluster, sources.folder, sources.checkpoint, notes)


def plan_evaluation(config_file: str | None, overrides: list[str], cluster: Cluster) -> Plan:
    sources = for_evaluation(config_file, split_overrides(overrides))
    assert sources.checkpoint
    trained = Checkpoint.read(sources.checkpoint)
    config, dataset = _fit_to_data(sources.config, sources.folder, trained.class_names)
    changes = differences(trained.config, config)
    notes = [
        f"unlike in training, {text}"
        for key, text in changes.items()
        if key.startswith(("model.", "data.test"))
    ]
    return Plan(config, dataset, cluster, sources.folder, sources.checkpoint, notes)


def _fit_to_data(
    config: Config, folder: RunFolder, classes: list[str] | None = None
) -> tuple[Config, Dataset]:
    """Read the data, and resolve the config with what comes from it. `classes` are those it must have."""
    data = DataSettings(**resolve(config)["data"])
    if not data.root:
        raise UserError("this config has no data of its own. Add data.root=FOLDER.")
    dataset = load_dataset(data.root, data.train_json, data.val_json, data.train_images, data.val_images)
    if not data.backgrounds:
        dataset = replace(dataset, train=without_backgrounds(dataset.train))
    count = len(dataset.classes)
    if classes not in (None, dataset.classes):
        assert classes
        raise UserError(
            f"the checkpoint has {len(classes)} classes ({some(classes, 8)}), but {data.root} has {count} "
            f"({some(dataset.classes, 8)}). The names and their order must be the same."
        )

    config["data"]["num_classes"] = count if data.num_classes is None else data.num_classes
    config["train"]["output_dir"] = str(folder.path)
    config = resolve(config)
    for key, value in leaves(config):
        if key.endswith(".num_classes") and value != count:
            raise UserError(
                f"{key} is {value}, but {data.root} has {count} classes ({some(dataset.classes)}). "
                f"Leave it to the data, or set it to {count}."
            )
    if config["model"].get("max_detections", 100) is None:
        most = max(np.diff(split.starts).max(initial=0) for split in (dataset.train, dataset.val))
        config["model"]["max_detections"] = 100 if most <= 100 else 100 * math.ceil(2 * most / 100)
    if config["train"]["from_scratch"]:
        _unfreeze(config)
    return config, dataset


def _unfreeze(config: Config) -> None:
    """Random weights must not be frozen, and frozen norms have no statistics to hold."""
    config["train"]["init_checkpoint"] = ""
    bottom_up = config["model"]["backbone"]["bottom_up"]
    if "freeze_at" in bottom_up:
        bottom_up["freeze_at"] = 0
    if bottom_up.get("norm") in FROZEN_NORMS:
        bottom_up["norm"] = "BN"


def _check_resume(checkpoint: Checkpoint, file: Path, config: Config, dataset: Dataset) -> None:
    way_out = f"To train on with the change, start a new run with train.init_checkpoint={file}"
    if checkpoint.data_digest != dataset.digest():
        raise UserError(
            f"cannot resume: the images or labels differ from those that the run began with. {way_out}"
        )
    changes = [
        text for key, text in differences(checkpoint.config, config).items() if key not in _FREE_AT_RESUME
    ]
    if changes:
        raise UserError(f"cannot resume: {some(changes)}. {way_out}")
