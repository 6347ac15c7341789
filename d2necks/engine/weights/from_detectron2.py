"""Detectron2's checkpoints. Our tensors have its names, so only what they mean must be worked out."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from torch import Tensor

from d2necks.data.files import read_text
from d2necks.engine.config import leaves
from d2necks.engine.weights import conventions
from d2necks.engine.weights.conventions import STYLES, Style, Weights
from d2necks.errors import UserError
from d2necks.modeling.backbones.base import rename

COCO_CLASSES = [category["name"] for category in COCO_CATEGORIES if category["isthing"]]
_BOX_WEIGHTS = [10, 10, 5, 5, 20, 20, 10, 10, 30, 30, 15, 15]
"""Of the zoo's three stages."""
_NOT_WEIGHTS = r"^pixel_(mean|std)$|\.cell_anchors\.|loss_normalizer"
# Settings that change no shape, in a YAML or a lazy config, and the only values that we have.
_FIXED: dict[str, list[Any]] = {
    r"pooler_type$": ["ROIAlignV2"],
    r"sampling_ratio$": [0],
    r"anchor_generator\.offset$": [0],
    r"fuse_type$": ["sum"],
    r"res5_dilation$": [1],
    r"(rpn|retinanet)\.bbox_reg_weights\.\d$": [1],
    r"^model\.(proposal_generator\.)?box2box_transform\.weights\.\d$": [1],
}
_UNALIGNED = ("model_final_7ab50c.pkl", "model_final_62ca52.pkl")
"""The zoo's comparisons with Detectron 1."""


def from_detectron2(source: str, state: dict[str, Tensor], file: Path, style: Style | None) -> Weights:
    """A `.pth` is read by the `config.yaml` beside it, unless a `style` is given. A `.pkl` is the zoo's."""
    zoo = file.suffix.lower() == ".pkl"
    config = {} if zoo or style else _read_config(file.with_name("config.yaml"))
    config |= {"pooler_type": "ROIAlign"} if file.name in _UNALIGNED and not style else {}
    for pattern, allowed in _FIXED.items():
        for key, value in config.items():
            if re.search(pattern, key) and value not in allowed:
                raise conventions.unsupported(source, f"{key}={value}")
    style = style or (_zoo_style(state) if zoo else _style(config))
    if style is None:
        raise conventions.unknown_style(source, "is from Detectron2, and has no config.yaml beside it")

    tensors = style.for_rgb(rename(state, [], drop=_NOT_WEIGHTS))
    adopted, one_stage = style.settings(), "head.cls_score.weight" in tensors
    octaves = 3 if one_stage else 1
    shape = [2 ** (level + step / octaves) for level in range(5) for step in range(octaves)]
    sizes = _values(config, r"anchor_generator.sizes.\d") or [32 * factor for factor in shape]
    if len(sizes) != len(shape) or not np.allclose([sizes[0] * factor for factor in shape], sizes, rtol=1e-3):
        raise conventions.unsupported(source, f"anchor sizes that do not double at each level, {sizes}")
    scale, ratios = (
        sizes[0] / (8 if one_stage else 4),
        _values(config, "aspect_ratios(.0)?") or [0.5, 1.0, 2.0],
    )
    owner = "model.head" if one_stage else "model.proposal_generator"
    required: dict[str, Any] = {f"{owner}.anchor_scale": scale, f"{owner}.aspect_ratios": ratios}
    if one_stage:
        adopted[conventions.EXTRA_LEVELS] = "input_conv_relu"
        required["model.head.box_stds"] = [1.0] * 4
        tensors |= _ratios_first(tensors, len(ratios))
    if "roi_heads.box_head.fc1.weight" in tensors:
        weights = _values(config, "(roi_box_head.bbox_reg_|box_predictor.box2box_transform.)weights")
        adopted[conventions.ROI_STDS] = [1 / weight for weight in weights or _BOX_WEIGHTS[:4]]
    if "roi_heads.box_head.0.fc1.weight" in tensors:
        weights = _values(
            config, r"(roi_box_cascade_head.bbox_reg_weights.\d|predictors.\d.box2box_transform.weights)"
        )
        adopted[conventions.ROI_STDS] = (1 / np.reshape(weights or _BOX_WEIGHTS, (-1, 4))).tolist()
        adopted[conventions.AVERAGE_LOGITS] = False
        # Its one mask head becomes each stage's, and so also their mean.
        for name in [name for name in tensors if name.startswith("roi_heads.mask_head.")]:
            tensor = tensors.pop(name)
            tensors |= {name.replace("mask_head", f"mask_head.{stage}"): tensor for stage in range(3)}
    rows = {len(x) for name, x in tensors.items() if name.endswith("cls_score.bias")}
    coco = rows == {9 * 80 if one_stage else 81} and (zoo or "coco" in str(config.values()))
    return Weights(source, tensors, True, COCO_CLASSES if coco else None, adopted, required)


def _ratios_first(tensors: dict[str, Tensor], ratios: int) -> dict[str, Tensor]:
    """RetinaNet's anchors are in order of size there, and of aspect ratio here."""
    return {
        name: x.unflatten(0, (3, ratios, -1)).transpose(0, 1).flatten(0, 2)
        for name, x in tensors.items()
        if name.startswith(("head.cls_score.", "head.bbox_pred.")) and len(x) % (3 * ratios) == 0
    }


def _zoo_style(state: dict[str, Tensor]) -> Style:
    """The zoo's ResNets are MSRA's, from Caffe. Its ResNeXts are BGR too, but otherwise as in torchvision."""
    conv = state.get("backbone.bottom_up.res2.0.conv2.weight")
    grouped = conv is not None and conv.shape[0] > conv.shape[1]
    return (
        replace(STYLES["caffe"], std=(57.375, 57.12, 58.395), stride_in_1x1=False)
        if grouped
        else STYLES["caffe"]
    )


def _read_config(file: Path) -> dict[str, Any]:
    """Its values under dotted keys, in lower case. Every value is read as text, so no tag is run."""
    try:
        content = yaml.load(read_text(file), yaml.BaseLoader) if file.is_file() else {}
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {error}") from error
    return {key.lower(): float(x) if re.fullmatch(r"[\d.]*\d", str(x)) else x for key, x in leaves(content)}


def _values(config: dict[str, Any], pattern: str) -> list[Any]:
    return [value for key, value in config.items() if re.search(rf"\b{pattern}(\.\d)?$", key)]


def _style(config: dict[str, Any]) -> Style | None:
    mean, std, order = (
        _values(config, key) for key in ("model.pixel_mean", "model.pixel_std", "input.format")
    )
    if not (len(mean) == len(std) == 3 and order):
        return None
    return Style(order[0] == "BGR", mean, std, _values(config, "stride_in_1x1")[:1] == ["true"])
