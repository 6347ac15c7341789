"""Functions that change a model's neck, whatever its detector."""

from detectron2.config import LazyCall as L

from bft import BFT
from msba import MSBA


def use_msba(model):
    """Put MSBA in FPN's place."""
    model.backbone.necks[0]._target_ = MSBA


def add_bft(model):
    """Put BFT after the last neck."""
    model.backbone.necks.append(L(BFT)(channels="${..0.out_channels}", levels=5))
