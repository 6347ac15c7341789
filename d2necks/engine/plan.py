"""Everything that is settled before the ranks start: the config fitted to the data, and the steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from d2necks.data.dataset import Dataset, trainable
from d2necks.data.order import Order, steps_per_epoch
from d2necks.data.semantic import SemanticMaps
from d2necks.engine import fitting
from d2necks.engine.config import Config, resolve
from d2necks.engine.launch import Cluster
from d2necks.engine.overrides import parse_text, split_overrides
from d2necks.engine.resume import check_resume, latest_readable
from d2necks.engine.run_folder import RunFolder
from d2necks.engine.schedule import Schedule, peak_lr
from d2necks.engine.settings import DataSettings, ScheduleSettings, TrainSettings
from d2necks.engine.sources import for_training
from d2necks.engine.weights import adopt, is_timm_name, own_weights, read_weights
from d2necks.errors import UserError

EVALUATIONS = 12
"""By default a run is evaluated and saved at most this often, at the ends of epochs."""


@dataclass(frozen=True)
class Plan:
    config: Config
    dataset: Dataset
    cluster: Cluster
    folder: RunFolder
    seen: list[str]
    """What the folder held when this was planned."""
    checkpoint: Path | None
    """To resume from, or to evaluate."""
    notes: list[str]
    command: list[str] = field(default_factory=list)
    """The arguments that the run was first started with."""

    @property
    def data(self) -> DataSettings:
        return DataSettings(**self.config["data"])

    @property
    def train(self) -> TrainSettings:
        return TrainSettings(**self.config["train"])

    @property
    def semantic_maps(self) -> SemanticMaps | None:
        classes = fitting.roi_heads(self.config).get("semantic_classes")
        return (
            SemanticMaps(Path(self.data.root).expanduser() / self.data.semantic_maps, classes)
            if classes
            else None
        )

    @property
    def order(self) -> Order:
        data, train = self.data, self.train
        return Order(
            self.dataset.train, train.batch_size, train.seed, data.class_balance, data.batch_by_shape
        )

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


def plan_training(
    config_file: str | None, overrides: list[str], cluster: Cluster, resume: bool, trust: Sequence[str]
) -> Plan:
    pairs = split_overrides(overrides)
    sources = for_training(config_file, pairs, resume, trust)
    if "train.epochs" in pairs and "train.max_iter" not in pairs:
        sources.config["train"]["max_iter"] = None
    settings = resolve(sources.config)
    train, data = TrainSettings(**settings["train"]), DataSettings(**settings["data"])
    shares = cluster.world_size * train.accumulate
    if train.batch_size % shares:
        raise UserError(
            f"train.batch_size={train.batch_size} is the total, and does not divide among "
            f"{cluster.world_size} rank(s) with train.accumulate={train.accumulate}. "
            f"Use a multiple of {shares}."
        )
    if parse_text(pairs.get("train.init_checkpoint", "")) and train.from_scratch:
        if "train.from_scratch" in pairs:
            raise UserError("train.init_checkpoint would not be loaded with train.from_scratch=True.")
        sources.config["train"]["from_scratch"] = False
    if not (train.from_scratch or train.init_checkpoint):
        raise UserError("the backbone has no weights. Set train.init_checkpoint, or train.from_scratch=True.")

    seen = sources.folder.contents()
    file, checkpoint, notes = latest_readable(sources.folder) if resume else (None, None, [])
    whole, problems = fitting.read_data(settings, checkpoint, val_only=False)
    dataset = fitting.for_training(whole, data)
    if not trainable(dataset.train.objects).any():
        raise UserError(f"the train split of {data.root} has no boxes, or only crowds (iscrowd).")
    config = fitting.fit(sources.config, dataset, sources.folder)
    notes += [*problems, *fitting.limit_notes(config, dataset)]
    if left_out := len(whole.train) - len(dataset.train):
        notes.append(f"{left_out} empty or tiny training images are left out, as data.backgrounds is False")
    flags = [f"--config-file={config_file}"] if config_file else []
    flags += [f"--num-gpus={cluster.world_size}"] if cluster.world_size > 1 else []
    command = checkpoint.command if checkpoint else [*flags, *overrides]
    plan = Plan(config, dataset, cluster, sources.folder, seen, file, notes, command)
    if plan.semantic_maps:
        plan.semantic_maps.check(dataset.train)
    start = plan.train.init_checkpoint
    if file and checkpoint:
        if start and (train.init_style or not is_timm_name(start)):
            adopt(config, own_weights(checkpoint, str(file)), pairs)
        plan.notes.extend(check_resume(checkpoint, file, config, dataset, plan.steps, pairs))
        return plan
    if start:  # This also downloads the weights once, and not on every rank.
        plan.notes.extend(adopt(config, read_weights(start, train.init_style), pairs))
    if resume:
        plan.notes.append(
            f"{sources.folder.path} holds no checkpoint to resume from, so this starts at step 0"
        )
    return plan
