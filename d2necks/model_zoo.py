"""The shipped configs, through the functions of `detectron2.model_zoo`. There are no COCO weights."""

from typing import Any, NoReturn

import torch
from detectron2.config import LazyConfig

from d2necks.engine.config import SHIPPED, load_config, resolve, shipped_configs
from d2necks.engine.hardware import Hardware
from d2necks.engine.noise import silence_known_noise
from d2necks.engine.targets import build
from d2necks.engine.weights import initialise, read_weights
from d2necks.errors import UserError, nearest
from d2necks.modeling import Detector

__all__ = ["get", "get_checkpoint_url", "get_config", "get_config_file"]


def get_config_file(config_path: str) -> str:
    """The file of a name such as 'MSBA/mask_rcnn_R_50_1x.py'."""
    if config_path not in (names := shipped_configs()):
        raise UserError(f"there is no shipped config {config_path}.{nearest(config_path, names)}")
    return str(SHIPPED / config_path)


def get_checkpoint_url(config_path: str) -> NoReturn:
    get_config_file(config_path)
    raise UserError(
        f"d2necks has no trained weights for {config_path}: no model has been trained on COCO. Train one, or "
        "start from a model of Detectron2's or MMDetection's zoo with train.init_checkpoint."
    )


def get_config(config_path: str, trained: bool = False) -> Any:
    """A LazyConfig, whose `model` Detectron2's `instantiate` builds. `trained` is refused."""
    if trained:
        get_checkpoint_url(config_path)
    silence_known_noise()
    return LazyConfig.load(get_config_file(config_path))


def get(config_path: str, trained: bool = False, device: str | torch.device | None = None) -> Detector:
    """The model as training starts, with 80 classes and an ImageNet backbone. `trained` is refused."""
    if trained:
        get_checkpoint_url(config_path)
    get_config_file(config_path)
    config = resolve(load_config(SHIPPED / config_path))
    model = build(config["model"], "model")
    if source := config["train"]["init_checkpoint"]:
        initialise(model, read_weights(source), [])
    return model.to(Hardware.choose(device=device).device)
