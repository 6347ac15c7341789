"""The keys under `data`, `train` and `schedule`, with types and defaults: see docs/configs.md."""

import re
from dataclasses import dataclass, field
from typing import Any

from d2necks.data.layout import DataSource
from d2necks.data.mapper import InferenceMapper
from d2necks.errors import UserError


def _at_least(minimum: float, section: str, settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not value >= minimum:
            raise UserError(f"{section}.{name} must be at least {minimum}, but is {value}.")


def _is_tta_size(size: Any) -> bool:
    whole = isinstance(size, list) and all(type(side) is int for side in size)
    return whole and len(size) in (2, 4) and min(size[:2]) >= 32


def _is_factor(pair: Any) -> bool:
    match pair:
        case [str(), int(factor) | float(factor)]:
            return factor >= 0
    return False


@dataclass
class DataSettings(DataSource):
    num_classes: int | None = None
    backgrounds: bool = True
    class_balance: float = 0.0
    batch_by_shape: bool = True
    augmentations: list[Any] = field(default_factory=list)
    min_visible: float = 0.25
    semantic_maps: str = ""
    test_size: list[int] = field(default_factory=lambda: [800, 1333])
    tta_sizes: list[Any] = field(default_factory=list)
    tta_flip: bool = False
    tta_vote: bool = False
    workers: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _at_least(0, "data", self, "workers")
        if len(self.test_size) != 2 or min(self.test_size) < 32:
            raise UserError(
                f"data.test_size must be [short, long], each 32 or more, but is {self.test_size}."
            )
        if wrong := [size for size in self.tta_sizes if not _is_tta_size(size)]:
            raise UserError(
                "each of data.tta_sizes must be [short, long] or [short, long, least, most], with sides of "
                f"32 or more, but one is {wrong[0]}."
            )
        if not 0 <= self.class_balance <= 1:
            raise UserError(f"data.class_balance must be from 0 to 1, but is {self.class_balance}.")
        if not 0 <= self.min_visible <= 1:
            raise UserError(f"data.min_visible is a share, from 0 to 1, but is {self.min_visible}.")

    @property
    def inference_mapper(self) -> InferenceMapper:
        return InferenceMapper(self.test_size, self.tta_sizes, self.tta_flip, self.tta_vote)


@dataclass
class TrainSettings:
    epochs: float = 12
    max_iter: int | None = None
    batch_size: int = 16
    accumulate: int = 1
    output_dir: str = ""
    init_checkpoint: str = ""
    init_style: str = ""
    from_scratch: bool = False
    checkpoint_period: int | None = None
    keep_checkpoints: int = 3
    eval_period: int | None = None
    log_period: int = 20
    seed: int = 0
    precision: str = "auto"
    activation_checkpointing: bool = False
    cuda_graphs: bool | None = None
    submission: str = ""

    def __post_init__(self) -> None:
        _at_least(1, "train", self, "max_iter", "batch_size", "accumulate", "keep_checkpoints", "log_period")
        _at_least(0, "train", self, "checkpoint_period", "eval_period", "seed")
        if not 0 < self.epochs < float("inf"):
            raise UserError(f"train.epochs must be a number above 0, but is {self.epochs}.")
        if self.init_style not in ("", "pytorch", "caffe"):
            raise UserError(f"train.init_style must be 'pytorch' or 'caffe', but is {self.init_style!r}.")
        if not re.fullmatch(r"[\w.-]*", self.submission):
            raise UserError(
                f"train.submission is a name such as test-dev2017_msba, but is {self.submission!r}."
            )


@dataclass
class ScheduleSettings:
    base_lr: float = 0.02
    base_batch_size: int = 16
    batch_exponent: float = 1.0
    warmup_steps: int = 500
    warmup_share: float = 0.25
    warmup_factor: float = 0.001
    decay: str = "steps"
    drops: list[float] = field(default_factory=lambda: [8 / 12, 11 / 12])
    backbone_lr_factor: float = 1.0
    lr_factors: list[Any] = field(default_factory=list)
    decay_vectors: bool = True
    no_decay: list[str] = field(default_factory=list)
    clip_norm: float | None = None

    def __post_init__(self) -> None:
        _at_least(0, "schedule", self, "base_lr", "warmup_steps", "warmup_share", "warmup_factor")
        _at_least(0, "schedule", self, "backbone_lr_factor", "clip_norm")
        _at_least(1, "schedule", self, "base_batch_size")
        if self.decay not in ("steps", "cosine"):
            raise UserError(f"schedule.decay must be 'steps' or 'cosine', but is {self.decay!r}.")
        if wrong := [pair for pair in self.lr_factors if not _is_factor(pair)]:
            raise UserError(
                "each of schedule.lr_factors is a part of a name and a factor from 0 up, such as "
                f"['offsets', 0.1], but one is {wrong[0]!r}."
            )
        if not all(0 < drop <= 1 for drop in self.drops):
            raise UserError(f"schedule.drops are shares of the run, from 0 to 1, but are {self.drops}.")


SECTIONS: dict[str, type] = {"data": DataSettings, "train": TrainSettings, "schedule": ScheduleSettings}
