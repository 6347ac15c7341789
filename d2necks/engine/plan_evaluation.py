"""The plan of `--eval-only`: which weights, and which images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from d2necks.data.dataset import Dataset
from d2necks.engine import fitting
from d2necks.engine.checkpoint import Checkpoint
from d2necks.engine.config import Config, differences, resolve
from d2necks.engine.launch import Cluster
from d2necks.engine.overrides import split_overrides
from d2necks.engine.plan import Plan
from d2necks.engine.settings import DataSettings, TrainSettings
from d2necks.engine.sources import for_evaluation
from d2necks.engine.weights import adopt, own_weights, read_weights
from d2necks.errors import UserError, some


def _data_to_score(config: Config, trained: Checkpoint | None) -> tuple[Dataset, list[str]]:
    """The data that a model was trained on is split as it was then."""
    data = DataSettings(**config["data"])
    roots = {
        Path(root).expanduser().resolve()
        for root in (data.root, trained.config["data"]["root"] if trained else "")
    }
    same_place = bool(trained) and len(roots) == 1
    dataset, notes = fitting.read_data(
        config, trained, val_only=not (trained and trained.held_out and same_place)
    )
    if trained and not same_place and data.ignore_exif:
        notes.append("EXIF rotation is ignored, as data.ignore_exif is True")
    if len(dataset.val):
        return dataset, notes
    if trained and len(dataset.train) > 1:
        split = fitting.for_training(dataset.hold_out(trained.held_out), data)
        recognised = not set(trained.held_out).isdisjoint(dataset.train.marks())
        if recognised or (not trained.held_out and (same_place or split.digest() == trained.data_digest)):
            return split, notes
    whole = replace(dataset, train=dataset.val, val=dataset.train)
    return whole, [*notes, "the data has no val split, so all of its images are scored"]


def plan_evaluation(
    config_file: str | None, overrides: list[str], cluster: Cluster, trust: Sequence[str]
) -> Plan:
    pairs = split_overrides(overrides)
    sources, trained = for_evaluation(config_file, pairs, trust)
    settings = resolve(sources.config)
    root, train = settings["data"]["root"], TrainSettings(**settings["train"])
    if trained:
        weights = own_weights(trained, str(sources.checkpoint))
    else:
        weights = read_weights(train.init_checkpoint, train.init_style)
        if not weights.detector:
            raise UserError(f"{weights.source} holds only a backbone, so there is nothing to evaluate.")
    dataset, notes = _data_to_score(settings, trained)
    if trained and dataset.classes != (classes := trained.class_names):
        raise UserError(
            f"the checkpoint has {len(classes)} classes ({some(classes, 8)}), but {root} has "
            f"{len(dataset.classes)} ({some(dataset.classes, 8)}). Names and order must match."
        )
    if not (len(dataset.val.objects) or train.submission):
        raise UserError(
            f"the val split of {root} has no labels to score. To write its results for a server, "
            "add train.submission=NAME."
        )
    kept_in_training = trained.config["model"].get("max_detections", 100) if trained else 0
    config = fitting.fit(sources.config, dataset, sources.folder, least_detections=kept_in_training)
    adopted = adopt(config, weights, pairs)
    if trained:
        changes = differences(resolve(trained.config), config)
        shown = ("model.", "data.test_size", "data.tta_")
        notes += [f"unlike in training, {text}" for key, text in changes.items() if key.startswith(shown)]
    else:
        config["train"]["init_checkpoint"] = weights.source
        notes += adopted
    notes += fitting.limit_notes(config, dataset)
    return Plan(config, dataset, cluster, sources.folder, [], sources.checkpoint, notes)
