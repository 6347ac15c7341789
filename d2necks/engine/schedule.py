"""The optimiser and its learning rate at each step."""

import math
from dataclasses import dataclass
from typing import Any

from torch import nn, optim

from d2necks.engine.config import Config
from d2necks.engine.muon import Muon
from d2necks.engine.settings import ScheduleSettings
from d2necks.engine.targets import build, find_target
from d2necks.errors import UserError

FUSED = (optim.SGD, optim.Adam, optim.AdamW, Muon)


def peak_lr(config: Config) -> float:
    """`optimizer.lr` if it is given. Otherwise it follows the batch size."""
    settings = ScheduleSettings(**config["schedule"])
    ratio = config["train"]["batch_size"] / settings.base_batch_size
    given = config["optimizer"].get("lr")
    if given is None:
        return settings.base_lr * ratio**settings.batch_exponent
    if type(given) not in (int, float) or given < 0:
        raise UserError(f"optimizer.lr must be a number from 0 up, or None, but is {given!r}.")
    return given


@dataclass(frozen=True)
class Schedule:
    """A function of the step alone, so a resumed run has no state of it to restore."""

    settings: ScheduleSettings
    peak: float
    steps: int

    @property
    def warmup_steps(self) -> int:
        return min(self.settings.warmup_steps, int(self.settings.warmup_share * self.steps))

    @property
    def drop_steps(self) -> list[int]:
        return [round(drop * self.steps) for drop in self.settings.drops]

    def lr(self, step: int) -> float:
        """Steps count from 0."""
        if self.settings.decay == "cosine":
            factor = (1 + math.cos(math.pi * step / self.steps)) / 2
        else:
            factor = 0.1 ** sum(step >= drop for drop in self.drop_steps)
        if step < self.warmup_steps:
            start = self.settings.warmup_factor
            factor *= start + (1 - start) * step / max(1, self.warmup_steps - 1)
        return self.peak * factor

    def apply(self, optimizer: optim.Optimizer, step: int) -> float:
        lr = self.lr(step)
        for group in optimizer.param_groups:
            group["lr"] = lr * group["lr_factor"]
        return lr


def build_optimizer(config: Config, model: nn.Module) -> optim.Optimizer:
    """Parameters are grouped by learning rate and weight decay."""
    settings = ScheduleSettings(**config["schedule"])
    given = config["optimizer"]
    kind = find_target(given["_target_"]) if "_target_" in given else None
    groups: dict[tuple[float, bool], dict[str, Any]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            factor = settings.backbone_lr_factor if name.startswith("backbone.bottom_up.") else 1.0
            factor *= math.prod(own for part, own in settings.lr_factors if part in name)
            decayed = settings.decay_vectors or (parameter.ndim > 1 and not name.endswith(".gamma"))
            decayed &= not any(part in name for part in settings.no_decay)
            group = {"params": [], "lr_factor": factor} | ({} if decayed else {"weight_decay": 0.0})
            entry = (name, parameter) if kind is Muon else parameter
            groups.setdefault((factor, decayed), group)["params"].append(entry)
    # Unfused, an update passes over each tensor up to ten times.
    fused = kind in FUSED and "foreach" not in given
    arguments = {"params": list(groups.values()), "lr": peak_lr(config)}
    return build(({"fused": True} if fused else {}) | given | arguments, "optimizer")
