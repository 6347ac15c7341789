"""Functions that change a model's neck, whatever its detector. `use_` replaces FPN, and `add_` follows it."""

import torch
from detectron2.config import LazyCall as L
from detectron2.config import instantiate

from bft import BFT
from d2necks.engine.targets import find_target
from d2necks.errors import UserError, nearest
from d2necks.layers import Pyramid
from d2necks.modeling import BFP, FPN, HRFPN, NASFPN, PAFPN, ATSSHead, DyHead, PConv
from d2necks.modeling.backbones.base import STAGES
from msba import MSBA


def use_fpn(model):
    """Back to FPN alone, from any necks."""
    first, *later = model.backbone.necks
    # What the towers were before these two shortened them is not recorded, so they get the head's default.
    shortened = [{PConv: 1, DyHead: 0}.get(_class(neck), -1) for neck in later]
    if "head" in model and model.head.get("convs") in shortened:
        del model.head.convs
    if isinstance(_class(first), type) and issubclass(_class(first), Pyramid):
        keys = ("in_channels", "out_channels", "first_level", "extra_levels")
        arguments = {key: first[key] for key in keys if key in first}
    else:
        stages = model.backbone.bottom_up.get("out_features", STAGES)
        if _class(first) is HRFPN:
            stages = stages[first.get("stride", 1).bit_length() - 1 :]
        extra = "conv" if "head" in model and _class(model.head) is ATSSHead else "input_conv"
        arguments = dict(
            in_channels=_read_stages(model, stages),
            out_channels=first.get("out_channels", 256),
            first_level=6 - len(stages),
            extra_levels=extra if "head" in model else "subsample",
        )
    model.backbone.necks = [L(FPN)(**arguments)]


def use_msba(model):
    model.backbone.necks[0]._target_ = MSBA


def use_pafpn(model):
    model.backbone.necks[0]._target_ = PAFPN


def use_nasfpn(model):
    neck = model.backbone.necks[0]
    neck._target_ = NASFPN
    neck.pop("extra_levels", None)


def use_hrfpn(model):
    """It reads all four stages."""
    fpn = model.backbone.necks[0]
    model.backbone.necks[0] = L(HRFPN)(
        in_channels=_read_stages(model, STAGES),
        out_channels=fpn.out_channels,
        stride=2 ** (fpn.get("first_level", 2) - 2),
    )


def add_bft(model):
    _add(model, BFT)


def add_bfp(model):
    """It refines at P4."""
    _add(model, BFP, middle=1 if "head" in model else 2)


def add_pconv(model):
    _add(model, PConv)
    if "head" in model:
        model.head.convs = 1


def add_dyhead(model):
    _add(model, DyHead)
    if "head" in model:
        model.head.convs = 0


PYRAMIDS = {"fpn": use_fpn, "msba": use_msba, "pafpn": use_pafpn, "nasfpn": use_nasfpn, "hrfpn": use_hrfpn}
FOLLOWERS = {"bft": add_bft, "bfp": add_bfp, "pconv": add_pconv, "dyhead": add_dyhead}


def changes_for(name):
    """The functions that make FPN into the neck of this name, or into a chain such as 'msba+bft'."""
    known, parts = PYRAMIDS | FOLLOWERS, name.split("+")
    for index, part in enumerate(parts):
        if part not in known:
            raise UserError(
                f"unknown neck {part!r}.{nearest(part, known)} The necks are {', '.join(known)}; "
                "a + chains them, as in msba+bft."
            )
        if index and part in PYRAMIDS:
            raise UserError(f"in {name!r}, {part} takes FPN's place, so it must come first in the chain.")
    return [known[part] for part in parts]


def use_neck(model, name):
    """By name, whichever necks the model has. One that it already has keeps its settings."""
    before = {_class(neck): neck for neck in model.backbone.necks}
    for change in (use_fpn, *changes_for(name)):
        change(model)
    model.backbone.necks = [before.get(_class(neck), neck) for neck in model.backbone.necks]


def _class(node):
    """A stored config has its name."""
    return find_target(node._target_) if isinstance(node._target_, str) else node._target_


def _read_stages(model, stages):
    """Makes these the backbone's outputs, and returns their widths."""
    model.backbone.bottom_up.out_features = list(stages)
    with torch.device("meta"):
        return [shape.channels for shape in instantiate(model.backbone.bottom_up).output_shape().values()]


def _add(model, neck, **arguments):
    model.backbone.necks.append(L(neck)(channels="${..0.out_channels}", levels=5, **arguments))
