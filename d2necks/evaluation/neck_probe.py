"""What a neck's stages have learned: their `gamma`, and their gates and attention on some images."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from d2necks.layers import Pyramid, Stage
from d2necks.layers.probe import Probe, Reading
from d2necks.modeling import Detector


@dataclass
class StageView:
    title: str
    gamma: dict[str, np.ndarray]
    """(C,) for each level. It is empty if the stage has no identity start."""
    readings: dict[Reading, dict[int, list[np.ndarray]]] = field(default_factory=dict)
    """For each level and then each image: a map (H, W), or a value for each channel (C,)."""

    def record(self, reading: Reading, level: int, values: Tensor) -> None:
        self.readings.setdefault(reading, {}).setdefault(level, []).append(values.float().numpy().copy())


def _probe_of(stage: Stage) -> Probe | None:
    """From the package that the stage's class came from, which the config has already imported."""
    for kind in type(stage).__mro__[: type(stage).__mro__.index(Stage)]:
        name = f"{kind.__module__.partition('.')[0]}.probes"
        try:
            probes = getattr(importlib.import_module(name), "PROBES", {})
        except ModuleNotFoundError as error:
            if error.name != name:
                raise
            continue
        if kind in probes:
            return probes[kind]
    return None


def _watch(stage: Stage, name: str, levels: Sequence[int]) -> StageView:
    rows = [] if stage.gamma is None else list(stage.gamma.detach().numpy())
    probe = _probe_of(stage)
    if probe is None:
        return StageView(name, {f"Row {index}": row for index, row in enumerate(rows)})
    levels = levels[probe.changes]
    view = StageView(probe.title, {f"P{level}": row for level, row in zip(levels, rows, strict=bool(rows))})
    if probe.attach:
        probe.attach(stage, levels, view.record)
    return view


@torch.no_grad()
def probe_necks(model: Detector, inputs: Sequence[dict[str, Any]]) -> list[StageView]:
    """Of a model on the CPU, which keeps the hooks. There is no view if its necks have no stages."""
    backbone, views = model.eval().backbone, []
    outputs = [shape.stride.bit_length() - 1 for shape in backbone.output_shape().values()]
    for neck in getattr(backbone, "necks", ()):
        levels = neck.levels if isinstance(neck, Pyramid) else outputs
        for name, module in neck.named_modules(prefix=type(neck).__name__):
            if isinstance(module, Stage):
                views.append(_watch(module, name, levels))
    for x in inputs if views else ():
        model.extract([x])
    return views
