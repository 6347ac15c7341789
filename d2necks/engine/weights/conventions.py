"""What a set of weights needs of a config, beyond the names and shapes of its tensors."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from d2necks.engine.config import Config
from d2necks.engine.overrides import lookup
from d2necks.errors import UserError

MEAN, STD = "model.pixel_mean", "model.pixel_std"
STRIDE = "model.backbone.bottom_up.stride_in_1x1"
EXTRA_LEVELS = "model.backbone.necks.0.extra_levels"
NORM_BETWEEN = "model.backbone.norm_between"
AVERAGE_LOGITS = "model.roi_heads.average_logits"
ROI_STDS = "model.roi_heads.box_stds"
FIRST_CONV = re.compile(r"(^conv1|\bstem\.conv1|\bpatch_embed1?\.proj)\.weight$")


@dataclass(frozen=True)
class Style:
    """How a network reads its pixels, and where its ResNet strides. `mean` and `std` are in its own order."""

    bgr: bool
    mean: Sequence[float]
    std: Sequence[float]
    stride_in_1x1: bool

    def settings(self) -> dict[str, Any]:
        order = slice(None, None, -1 if self.bgr else 1)
        return {MEAN: list(self.mean)[order], STD: list(self.std)[order], STRIDE: self.stride_in_1x1}

    def for_rgb(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Our images are always RGB, so the first convolution takes its channels in that order."""
        return {name: x.flip(1) if self.bgr and FIRST_CONV.search(name) else x for name, x in tensors.items()}


STYLES = {
    "pytorch": Style(False, (123.675, 116.28, 103.53), (58.395, 57.12, 57.375), False),
    "caffe": Style(True, (103.53, 116.28, 123.675), (1.0, 1.0, 1.0), True),
}


UNREAD = "With train.init_style=pytorch or caffe, it is loaded without its config."


def unsupported(source: str, setting: str) -> UserError:
    return UserError(f"{source} was trained with {setting}, which d2necks does not have. {UNREAD}")


def unknown_style(source: str, lack: str) -> UserError:
    return UserError(
        f"{source} {lack}, so it is not known how it reads pixels. Set train.init_style=pytorch (RGB, "
        "divided by ImageNet's deviation, stride in the 3x3), or caffe (BGR, not divided, stride in the 1x1)."
    )


@dataclass(frozen=True)
class Weights:
    source: str
    tensors: dict[str, Tensor]
    """A detector's have our names, and a classifier's have their own."""
    detector: bool = True
    classes: list[str] | None = None
    """None if the file does not name them."""
    adopted: dict[str, Any] = field(default_factory=dict)
    """Keys that only say how the tensors are read. The config takes these values."""
    required: dict[str, Any] = field(default_factory=dict)
    """Keys that a user may have chosen on purpose, such as the anchors. The config must have these values."""


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, str) or isinstance(second, str):
        return bool(first == second)
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=1e-6)


def _is_plain(value: Any) -> bool:
    """Anything more, put into a config, could name code to run."""
    if isinstance(value, str):
        return value.isidentifier() or not value
    try:
        return np.asarray(value).dtype.kind in "bif"
    except ValueError:
        return False


def _of_other_shapes(key: str, ours: Any, theirs: Any) -> bool:
    """Such as a cascade's and one stage's. Then the tensors differ too, and loading names them."""
    return (
        ("conv" in ours) != ("conv" in str(theirs))
        if key == EXTRA_LEVELS
        else np.ndim(ours) != np.ndim(theirs)
    )


def adopt(config: Config, weights: Weights, asked: Collection[str]) -> list[str]:
    """Fit a resolved config to the weights, in place, and return a note on each difference.

    A key that was `asked` for on the command line keeps its value.
    """
    if not weights.detector and not weights.adopted and STD not in asked and STRIDE not in asked:
        stride, std = (lookup(config, key) for key in (STRIDE, STD))
        if (stride and stride[1]) or (std and max(std[1]) <= 1):
            raise unknown_style(weights.source, "is a classifier, and the config has Caffe's settings")
    notes, adopted = [], dict(weights.adopted)
    if weights.detector and not any(name.startswith("backbone.norms") for name in weights.tensors):
        # A new norm would not start as the identity.
        adopted.pop(NORM_BETWEEN, None)
        if lookup(config, "model.backbone.necks.1"):
            adopted[NORM_BETWEEN] = ""
    for key, theirs in (adopted | weights.required).items():
        if not _is_plain(theirs):
            raise UserError(f"{weights.source} is damaged: its {key} is {str(theirs)[:60]}.")
        found = lookup(config, key)
        if found is None or _of_other_shapes(key, found[1], theirs) or _same(found[1], theirs):
            continue
        node, ours = found
        shown = "empty" if theirs == "" else theirs
        if any(name == key or name.startswith(f"{key}.") for name in asked):
            notes.append(f"{key} is {ours} as you asked, but the weights were trained with {shown}")
        elif key in adopted:
            node[key.rpartition(".")[2]] = theirs
            notes.append(f"{key} is {shown}, as the weights need")
        else:
            raise UserError(
                f"{weights.source} does not fit the model: it was trained with {key}={theirs}, and the "
                f"config has {ours}. Give the value that you want on the command line."
            )
    return notes
