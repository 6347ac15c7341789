"""The config that MMDetection stores in a checkpoint. It is Python, so it is parsed and never run."""

import ast
import re
from typing import Any

from d2necks.engine.config import leaves
from d2necks.engine.weights import conventions
from d2necks.engine.weights.conventions import Style

# Settings that change no shape, and the only values that we have.
_FIXED: dict[str, list[Any]] = {
    r"^bbox_head\.type$": ["RetinaHead", "FreeAnchorRetinaHead", "ATSSHead"],
    r"^roi_head\.type$": ["StandardRoIHead", "CascadeRoIHead", "HybridTaskCascadeRoIHead"],
    r"anchor_generator\.type$": ["AnchorGenerator"],
    r"bbox_coder\.type$": ["DeltaXYWHBBoxCoder"],
    r"roi_layer\.type$": ["RoIAlign"],
    r"\.(aligned|scale_major|mask_info_flow)$": [True],
    r"\.(sampling_ratio|sample_num|center_offset|target_means\.\d)$": [0],
    r"^(backbone\.dilations|rpn_head\.bbox_coder\.target_stds)\.\d$": [1],
    r"finest_scale$": [56],
    r"upsample_cfg\.mode$": ["nearest"],
    r"^neck(\.0)?\.act_cfg\.type$": [None],
    r"add_extra_convs$": ["on_input", "on_output", True, False],
    r"^roi_head\.bbox_head.*\.use_sigmoid$": [False],
}


def parse(text: str) -> dict[str, Any]:
    """The top-level names. Early ones join several files, each under its path. The later ones win."""
    names: dict[str, Any] = {}
    for statement in ast.parse(re.sub(r"(?m)^[^\s=']+\.py$", "", text)).body:
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            name = statement.targets[0].id
            names[name] = _merged(names.get(name), _value(statement.value))
    return names


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "dict":
        return {keyword.arg: _value(keyword.value) for keyword in node.keywords}
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item) for item in node.elts]
    return node.value if isinstance(node, ast.Constant) else None


def _merged(base: Any, change: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(change, dict)) or change.get("_delete_"):
        return change
    return base | {key: _merged(base.get(key), value) for key, value in change.items()}


def model_of(config: dict[str, Any]) -> dict[str, Any]:
    """The zoo's files of early 2020 have version 2's weights, with a config laid out as version 1's."""
    model = dict(config.get("model") or {})
    if "rpn_head" in model and "bbox_head" in model:
        model["roi_head"] = {"bbox_head": model.pop("bbox_head")}
    return model


def refuse_other_models(source: str, model: dict[str, Any]) -> None:
    for key, value in leaves(model):
        for pattern, allowed in _FIXED.items():
            if re.search(pattern, key) and value not in allowed:
                raise conventions.unsupported(source, f"model.{key}={value}")


def style_of(config: dict[str, Any]) -> Style | None:
    """From version 3's preprocessor, or version 2's `img_norm_cfg`."""
    model = config.get("model") or {}
    pixels = (
        model.get("data_preprocessor") or config.get("data_preprocessor") or config.get("img_norm_cfg") or {}
    )
    if not (pixels.get("mean") and pixels.get("std")):
        return None
    rgb = pixels.get("bgr_to_rgb") or pixels.get("to_rgb", "type" not in pixels)
    return Style(not rgb, pixels["mean"], pixels["std"], model.get("backbone", {}).get("style") == "caffe")


def settings_of(model: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Our keys: those to adopt, and those that are required. See `Weights`."""
    adopted: dict[str, Any] = {}
    required = {}
    neck, *later = model["neck"] if isinstance(model.get("neck"), list) else [model.get("neck") or {}]
    if later and later[0].get("type") == "BFP":
        adopted["model.backbone.necks.1.middle"] = later[0].get("refine_level", 2)
    if extra := neck.get("add_extra_convs"):
        on_input = extra == "on_input" or (extra is True and neck.get("extra_convs_on_inputs", True))
        relu = "_relu" if neck.get("relu_before_extra_convs") else ""
        adopted[conventions.EXTRA_LEVELS] = ("input_conv" if on_input else "conv") + relu
    for theirs, ours in (("bbox_head", "model.head"), ("rpn_head", "model.proposal_generator")):
        if head := model.get(theirs):
            anchors = head.get("anchor_generator") or {
                key.removeprefix("anchor_"): x for key, x in head.items()
            }
            required[f"{ours}.anchor_scale"] = anchors.get("octave_base_scale") or anchors["scales"][0]
            required[f"{ours}.aspect_ratios"] = anchors["ratios"]
            required[f"{ours}.box_stds"] = _stds(head)
            required[f"{ours}.strides"] = anchors["strides"]
            required[f"{ours}.levels"] = [stride.bit_length() - 1 for stride in anchors["strides"]]
    if heads := (model.get("roi_head") or {}).get("bbox_head"):
        adopted[conventions.ROI_STDS] = list(map(_stds, heads)) if isinstance(heads, list) else _stds(heads)
        adopted[conventions.AVERAGE_LOGITS] = True
    return adopted, required


def _stds(head: dict[str, Any]) -> list[float]:
    return head.get("bbox_coder", head)["target_stds"]
