"""Reading a config's data, and filling in the parts of the config that come from it."""

import math
from dataclasses import replace

from d2necks.data.dataset import Dataset
from d2necks.data.loader import without_backgrounds
from d2necks.engine.checkpoint import Checkpoint
from d2necks.engine.config import Config, leaves, resolve
from d2necks.engine.overrides import lookup
from d2necks.engine.run_folder import RunFolder
from d2necks.engine.settings import DataSettings
from d2necks.errors import UserError, some
from d2necks.modeling.backbones.resnet import FROZEN_NORMS


def roi_heads(config: Config) -> Config:
    return config["model"].get("roi_heads") or {}


def read_data(config: Config, trained: Checkpoint | None, val_only: bool) -> tuple[Dataset, list[str]]:
    """With a note on each kind of problem in it. A `trained` model keeps its classes and its split."""
    data = DataSettings(**config["data"])
    if not data.root:
        raise UserError("this config has no data of its own. Add data.root=FOLDER.")
    known, held_out = (trained.class_ids, trained.held_out) if trained else (None, [])
    dataset = data.load(known, val_only, bool(roi_heads(config).get("masks")), held_out)
    skipped = [f"data.skip_bad leaves out what has errors ({dataset.problems.errors})"]
    return dataset, [*(skipped if dataset.problems.errors else []), *dataset.problems.summary()]


def for_training(dataset: Dataset, data: DataSettings) -> Dataset:
    return dataset if data.backgrounds else replace(dataset, train=without_backgrounds(dataset.train))


def _most_objects(dataset: Dataset) -> int:
    return int(max(split.counts.max(initial=0) for split in (dataset.train, dataset.val)))


def limit_notes(config: Config, dataset: Dataset) -> list[str]:
    most, limit = _most_objects(dataset), config["model"].get("max_detections", 100)
    advice = "model.max_detections=None raises that to suit the data"
    return [f"an image has {most} objects, but only {limit} are detected; {advice}"] if most > limit else []


def fit(config: Config, dataset: Dataset, folder: RunFolder, least_detections: int = 0) -> Config:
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
        most = _most_objects(dataset)
        _keep(config, max(least_detections, 100 if most <= 100 else 100 * math.ceil(2 * most / 100)))
    if config["train"]["from_scratch"]:
        _unfreeze(config)
    return config


def _keep(config: Config, detections: int) -> None:
    """Each object takes several of the candidates that are kept before NMS, so those limits rise too."""
    config["model"]["max_detections"] = detections
    if (found := lookup(config, "model.head.topk_per_level")) and found[1] < 5 * detections:
        found[0]["topk_per_level"] = 5 * detections
    for key, wanted in {"pre_nms_topk": 5 * detections, "post_nms_topk": 2 * detections}.items():
        if (found := lookup(config, f"model.proposal_generator.{key}")) and found[1][1] < wanted:
            found[0][key] = [found[1][0], wanted]


def _unfreeze(config: Config) -> None:
    """Random weights must not be frozen, and frozen norms have no statistics to hold."""
    config["train"]["init_checkpoint"] = ""
    for key, unfrozen in {"freeze_at": 0, "norm": "BN"}.items():
        found = lookup(config, f"model.backbone.bottom_up.{key}")
        if found and (key == "freeze_at" or found[1] in FROZEN_NORMS):
            found[0][key] = unfrozen
