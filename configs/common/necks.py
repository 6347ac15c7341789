"""Functions that change a model's neck, whatever its detector. `use_` replaces FPN, and `add_` follows it."""

from detectron2.config import LazyCall as L

from bft import BFT
from d2necks.modeling import BFP, HRFPN, NASFPN, PAFPN, DyHead, PConv
from msba import MSBA


def use_msba(model):
    model.backbone.necks[0]._target_ = MSBA


def use_pafpn(model):
    model.backbone.necks[0]._target_ = PAFPN


def use_nasfpn(model):
    neck = model.backbone.necks[0]
    neck._target_ = NASFPN
    del neck.extra_levels


def use_hrfpn(model):
    """It reads all four stages. Call it before changing the backbone, which then gives it their widths."""
    stride = 2 ** (model.backbone.necks[0].first_level - 2)
    model.backbone.bottom_up.out_features = ["res2", "res3", "res4", "res5"]
    model.backbone.necks[0] = L(HRFPN)(in_channels=[256, 512, 1024, 2048], out_channels=256, stride=stride)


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


def _add(model, neck, **arguments):
    model.backbone.necks.append(L(neck)(channels="${..0.out_channels}", levels=5, **arguments))
