"""MMDetection's checkpoints, from version 2.0 on, under our names."""

from typing import Any

from torch import Tensor, stack

from d2necks.engine.weights import mmdetection_config
from d2necks.engine.weights.conventions import UNREAD, Style, Weights, unknown_style
from d2necks.errors import UserError
from d2necks.modeling.backbones.base import Rules, rename
from d2necks.modeling.backbones.resnet import TORCHVISION_NAMES
from d2necks.modeling.backbones.swin import DERIVED

State = dict[str, Tensor]

_RESNET: Rules = (*TORCHVISION_NAMES, (r"\.conv2\.conv_offset\.", ".conv2_offset."))
_SWIN: Rules = (
    (r"^stages\.", "layers."),
    (r"\.projection\.", ".proj."),
    (r"\.w_msa\.", "."),
    (r"\.ffn\.layers\.0\.0\.", ".mlp.fc1."),
    (r"\.ffn\.layers\.1\.", ".mlp.fc2."),
)
_PVT: Rules = (
    (r"^layers\.(\d)\.0\.", lambda m: f"patch_embed{int(m[1]) + 1}."),
    (r"^layers\.(\d)\.1\.0\.pos_embed", lambda m: f"pos_embed{int(m[1]) + 1}"),
    (r"^layers\.(\d)\.1\.(\d+)\.", lambda m: f"block{int(m[1]) + 1}.{int(m[2]) - 1}."),
    (r"\.(projection|attn\.out_proj)\.", ".proj."),
    (r"\.ffn\.layers\.([03])\.", lambda m: ".mlp.fc1." if m[1] == "0" else ".mlp.fc2."),
)
_NAS_CELLS = {"64_4": "4a", "44_4": "4b", "43_3": "3", "34_4": "4", "55_5": "5", "77_7": "7", "75_6": "6"}
_NON_LOCAL = {"theta": "query", "phi": "key", "g": "value", "conv_out": "out"}
_BRANCHES = {"high": "coarser", "mid": "same", "low": "finer"}
_NAS_FPN: Rules = (
    (r"^lateral_convs\.", "laterals."),
    (r"^extra_downsamples\.(\d)\.0\.", r"extras.\1."),
    (r"^fpn_stages\.(\d+)\.[a-z]+_(\d\d_\d)\.out_conv", lambda m: f"stacks.{m[1]}.{_NAS_CELLS.get(m[2])}"),
    (r"\.bn\.", ".norm."),
)
_HRFPN: Rules = ((r"^reduction_conv\.conv", "reduction"), (r"^fpn_convs\.(\d)\.conv", r"outputs.\1"))
_SECOND_NECK: Rules = (
    (r"^refine\.(theta|phi|g|conv_out)\.conv", lambda m: f"refine.{_NON_LOCAL[m[1]]}"),
    (r"^dyhead_blocks\.", "blocks."),
    (r"\.spatial_conv_(high|mid|low)\.", lambda m: f".{_BRANCHES[m[1]]}."),
    (r"\.spatial_conv_offset\.", ".offsets."),
    (r"\.scale_attn_module\.1\.", ".scale."),
    (r"\.task_attn_module\.conv([12])\.conv", lambda m: ".task.squeeze" if m[1] == "1" else ".task.excite"),
)
_RPN: Rules = (("rpn_conv", "conv"), ("rpn_cls", "objectness_logits"), ("rpn_reg", "anchor_deltas"))
_ROI: Rules = (
    (r"^bbox_head((\.\d)?)\.shared_fcs\.(\d)", lambda m: f"box_head{m[1]}.fc{int(m[3]) + 1}"),
    (r"^bbox_head((\.\d)?)\.fc_cls", r"box_predictor\1.cls_score"),
    (r"^bbox_head((\.\d)?)\.fc_reg", r"box_predictor\1.bbox_pred"),
    (r"^(mask_head(\.\d)?)\.convs\.(\d)\.conv", lambda m: f"{m[1]}.mask_fcn{int(m[3]) + 1}"),
    (r"^(mask_head(\.\d)?)\.upsample", r"\1.deconv"),
    (r"^(mask_head(\.\d)?)\.conv_logits", r"\1.predictor"),
    (r"\.conv_res\.conv", ".flow"),
    (r"^semantic_head\.lateral_convs", "semantic.laterals"),
    (r"^semantic_head\.(conv_(?=embedding|logits))?", "semantic."),
    (r"^(semantic\..*)\.conv\.", r"\1."),
)


def _under(prefix: str, state: State) -> State:
    return {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}


def _backbone(state: State) -> State:
    if "patch_embed.projection.weight" in state:
        return {name: _swin_order(name, x) for name, x in rename(state, _SWIN, DERIVED).items()}
    if "layers.0.0.projection.weight" not in state:
        return rename(state, _RESNET)
    renamed = {}
    for name, x in rename(state, _PVT).items():
        if ".attn.in_proj_" in name:
            renamed[name.replace("attn.in_proj_", "q.")] = x[: len(x) // 3]
            renamed[name.replace("attn.in_proj_", "kv.")] = x[len(x) // 3 :]
        else:
            renamed[name] = x.flatten(1) if ".mlp." in name and x.ndim == 4 else x
    return renamed


def _swin_order(name: str, x: Tensor) -> Tensor:
    """Merged patches are by channel, row and column there, and by column, row and channel here."""
    return x.unflatten(-1, (-1, 2, 2)).transpose(-1, -3).flatten(-3) if ".downsample." in name else x


def _first_neck(state: State) -> State:
    if any(name.startswith("fpn_stages.") for name in state):
        return rename(state, _NAS_FPN)
    if "reduction_conv.conv.weight" in state:
        return rename(state, _HRFPN)
    # The last lateral is on C5.
    first = 6 - len({name.split(".")[1] for name in state if name.startswith("lateral_convs.")})
    rules: Rules = (
        (r"^lateral_convs\.(\d)\.conv", lambda m: f"fpn_lateral{int(m[1]) + first}"),
        (r"^fpn_convs\.(\d)\.conv", lambda m: f"fpn_output{int(m[1]) + first}"),
        (r"^fpn_output([67])", r"top_block.p\1"),
        (r"^downsample_convs\.(\d)\.conv", r"upward.\1"),
        (r"^pafpn_convs\.(\d)\.conv", r"smooth.\1"),
    )
    return rename(state, rules)


def _dense_head(state: State) -> State:
    layers = 3 if any(".gn." in name for name in state) else 2
    rules: Rules = (
        (r"^(\w+)_convs\.(\d+)\.(conv|gn)", lambda m: f"{m[1]}_subnet.{layers * int(m[2]) + (m[3] == 'gn')}"),
        (r"^reg_subnet", "bbox_subnet"),
        (r"^(atss|retina)_cls", "cls_score"),
        (r"^(atss|retina)_reg", "bbox_pred"),
        (r"^atss_centerness", "centerness"),
    )
    scales = [x.reshape(()) for _, x in sorted(_under("scales.", state).items())]
    return rename(state, rules, drop=r"^scales\.") | ({"scales": stack(scales)} if scales else {})


def convert(state: State) -> State:
    """A name that we do not know is kept, so that loading names it."""
    chained = any(name.startswith("neck.0.") for name in state)
    parts = {
        "backbone.": ("backbone.bottom_up.", _backbone),
        "neck.0." if chained else "neck.": ("backbone.", _first_neck),
        "neck.1.": ("backbone.neck1.", lambda part: rename(part, _SECOND_NECK)),
        "bbox_head.": ("head.", _dense_head),
        "rpn_head.": ("proposal_generator.rpn_head.", lambda part: rename(part, _RPN)),
        "roi_head.": ("roi_heads.", lambda part: rename(part, _ROI)),
    }
    converted = {name: x for name, x in state.items() if not name.startswith(tuple(parts))}
    for theirs, (ours, function) in parts.items():
        converted |= {ours + name: x for name, x in function(_under(theirs, state)).items()}
    return converted


def from_mmdetection(source: str, state: State, meta: Any, style: Style | None) -> Weights:
    """With a `style`, the stored config is not read."""
    try:
        meta = meta or {}
        config = {} if style else mmdetection_config.parse(meta.get("cfg") or meta.get("config") or "")
        model = mmdetection_config.model_of(config)
        mmdetection_config.refuse_other_models(source, model)
        adopted, required = mmdetection_config.settings_of(model)
        style = style or mmdetection_config.style_of(config)
        described = {key.lower(): value for key, value in (meta.get("dataset_meta") or meta).items()}
        classes = described.get("classes")
    except (SyntaxError, AttributeError, KeyError, TypeError, IndexError, RecursionError) as error:
        raise UserError(
            f"cannot read MMDetection's config in {source}: {type(error).__name__}: {error}. {UNREAD}"
        ) from error
    if style is None:
        raise unknown_style(source, "is from MMDetection, and holds no config")
    names = [classes] if isinstance(classes, str) else [str(name) for name in classes or ()]
    if names and model.get("bbox_head", {}).get("num_classes") == len(names) + 1:
        raise UserError(
            f"{source} is from MMDetection 1, whose boxes are a pixel wider than version 2's and ours."
        )
    return Weights(
        source, style.for_rgb(convert(state)), True, names or None, style.settings() | adopted, required
    )
