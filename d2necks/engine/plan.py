"""Everything that is settled before the ranks start: the config fitted to the data, and the steps."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from d2necks.data.dataset import Dataset, trainable
from d2necks.data.layout import load_dataset
from d2necks.data.loader import steps_per_epoch, without_backgrounds
from d2necks.data.semantic import SemanticMaps
from d2necks.engine.checkpoint import Checkpoint
from d2necks.engine.config import Config, differences, leaves, resolve
from d2necks.engine.launch import Cluster
from d2necks.engine.overrides import parse_text, split_overrides
from d2necks.engine.resume import check_resume
from d2necks.engine.run_folder import RunFolder
from d2necks.engine.schedule import Schedule, peak_lr
from d2necks.engine.settings import LAYOUT_KEYS, DataSettings, ScheduleSettings, TrainSettings
from d2necks.engine.sources import for_evaluation, for_training
from d2necks.engine.weights import adopt, is_timm_name, locate, own_weights, read_weights
from d2necks.errors import UserError, some
from d2necks.modeling.backbones.resnet import FROZEN_NORMS

EVALUATIONS = 12
"""By default a run is evaluated and saved at most this often, at the ends of epochs."""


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
    def semantic_maps(self) -> SemanticMaps | None:
        classes = _roi_heads(self.config).get("semantic_classes")
        return (
            SemanticMaps(Path(self.data.root).expanduser() / self.data.semantic_maps, classes)
            if classes
            else None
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


def plan_training(config_file: str | None, overrides: list[str], cluster: Cluster, resume: bool) -> Plan:
    pairs = split_overrides(overrides)
    sources = for_training(config_file, pairs, resume)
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

    dataset = _for_training(_read(settings), data)
    if not trainable(dataset.train.objects).any():
        raise UserError(f"the train split of {data.root} has no boxes, or only crowds (iscrowd).")
    config = _fit(sources.config, dataset, sources.folder)
    plan = Plan(config, dataset, cluster, sources.folder, sources.checkpoint, [])
    if shared := len(dataset.in_both()):
        plan.notes.append(f"{shared} val images are also trained on, so AP will be optimistic")
    if plan.semantic_maps:
        plan.semantic_maps.check(dataset.train)
    start = plan.train.init_checkpoint
    if sources.checkpoint:
        checkpoint = Checkpoint.read(sources.checkpoint)
        if start and not is_timm_name(start):
            adopt(config, own_weights(checkpoint, str(sources.checkpoint)), pairs)
        plan.notes.extend(check_resume(checkpoint, sources.checkpoint, config, dataset, plan.steps, pairs))
        return plan
    if is_timm_name(start):
        locate(start)  # Once, and not by every rank.
    elif start:
        plan.notes.extend(adopt(config, read_weights(start, train.init_style), pairs))
    if resume:
        plan.notes.append(
            f"{sources.folder.path} holds no checkpoint to resume from, so this starts at step 0"
        )
    return plan


def plan_evaluation(config_file: str | None, overrides: list[str], cluster: Cluster) -> Plan:
    pairs = split_overrides(overrides)
    sources, trained = for_evaluation(config_file, pairs)
    settings = resolve(sources.config)
    data, train = DataSettings(**settings["data"]), TrainSettings(**settings["train"])
    if trained:
        weights = own_weights(trained, str(sources.checkpoint))
    else:
        weights = read_weights(train.init_checkpoint, train.init_style)
        if not weights.detector:
            raise UserError(f"{weights.source} holds only a backbone, so there is nothing to evaluate.")
    dataset = _read(
        settings, dict(zip(trained.class_names, trained.category_ids, strict=True)) if trained else {}
    )
    if trained and dataset.classes != (classes := trained.class_names):
        raise UserError(
            f"the checkpoint has {len(classes)} classes ({some(classes, 8)}), but {data.root} has "
            f"{len(dataset.classes)} ({some(dataset.classes, 8)}). Names and order must match."
        )
    notes = []
    if not len(dataset.val):
        # The folder that it was trained on is split as it was then.
        split = _for_training(dataset.hold_out(), data) if len(dataset.train) > 1 else None
        if (
            trained
            and split
            and (data.root == trained.config["data"]["root"] or split.digest() == trained.data_digest)
        ):
            dataset = split
        else:
            dataset = replace(dataset, train=dataset.val, val=dataset.train)
            notes.append("the data has no val split, so all of its images are scored")
    if not (len(dataset.val.objects) or train.submission):
        raise UserError(
            f"the val split of {data.root} has no labels to score. To write its results for a server, "
            "add train.submission=NAME."
        )
    kept_in_training = trained.config["model"].get("max_detections", 100) if trained else 0
    config = _fit(sources.config, dataset, sources.folder, least_detections=kept_in_training)
    adopted = adopt(config, weights, pairs)
    if trained:
        changes = differences(resolve(trained.config), config)
        shown = ("model.", "data.test_size", "data.tta_")
        notes += [f"unlike in training, {text}" for key, text in changes.items() if key.startswith(shown)]
    else:
        config["train"]["init_checkpoint"] = weights.source
        notes += adopted
    return Plan(config, dataset, cluster, sources.folder, sources.checkpoint, notes)


def _roi_heads(config: Config) -> Config:
    return config["model"].get("roi_heads") or {}


def _read(config: Config, to_evaluate: dict[str, int] | None = None) -> Dataset:
    data = config["data"]
    if not data["root"]:
        raise UserError("this config has no data of its own. Add data.root=FOLDER.")
    masks = bool(_roi_heads(config).get("masks"))
    return load_dataset(
        data["root"], *(data[key] for key in LAYOUT_KEYS), to_evaluate=to_evaluate, masks=masks
    )


def _for_training(dataset: Dataset, data: DataSettings) -> Dataset:
    return dataset if data.backgrounds else replace(dataset, train=without_backgrounds(dataset.train))


def _detections_for(dataset: Dataset) -> int:
    """COCO's 100, unless an image has more objects than that."""
    most = max(split.counts.max(initial=0) for split in (dataset.train, dataset.val))
    return 100 if most <= 100 else 100 * math.ceil(2 * most / 100)


def _fit(config: Config, dataset: Dataset, folder: RunFolder, least_detections: int = 0) -> Config:
    """Resolve the config, with what comes from the data."""
    count = len(dataset.classes)
    if config["data"].get("num_classes") is None:
        config["data"]["num_classes"] = count
    config = resolve(config)
    config["train"]["output_dir"] = str(folder.path)
    for key, value in leaves(config):
        if key.endswith(".num_classes") and value != count:
            raise UserError(
                f"{key} is {value}, but the data has {count} classes ({some(dataset.classes)}). "
                f"Leave it to the data, or set it to {count}."
            )
    if config["model"].get("max_detections", 100) is None:
        config["model"]["max_detections"] = max(least_detections, _detections_for(dataset))
    if config["train"]["from_scratch"]:
        _unfreeze(config)
    return config


def _unfreeze(config: Config) -> None:
    """Random weights must not be frozen, and frozen norms have no statistics to hold."""
    config["train"]["init_checkpoint"] = ""
    bottom_up = config["model"]["backbone"]["bottom_up"]
    if "freeze_at" in bottom_up:
        bottom_up["freeze_at"] = 0
    if bottom_up.get("norm") in FROZEN_NORMS:
        bottom_up["norm"] = "BN"
