"""From finished runs to their scores and latency."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from d2necks.data.mapper import read_labelled
from d2necks.engine.checkpoint import Checkpoint
from d2necks.engine.comparing.runs import Run
from d2necks.engine.graphs import SIGHTS, replay_as_graphs
from d2necks.engine.hardware import Hardware, keep_freed_memory
from d2necks.engine.plan import Plan
from d2necks.engine.predictor import build_trained
from d2necks.evaluation.comparison import NeckResult, scores_by_seed
from d2necks.evaluation.cost import Cost
from d2necks.evaluation.latency import time_in_turns

TIMED_IMAGES = 6


def _detector(run: Run, hardware: Hardware) -> Callable[[dict[str, Any]], object]:
    """The trained weights, since the time that NMS and masks take depends on what is found."""
    model = hardware.place(build_trained(Checkpoint.read(run.final), run.final, run.packages))
    replay_as_graphs(model)
    return lambda x: model([x])[0]["instances"].to("cpu")


def results_of(
    runs: dict[str, list[Run]], costs: dict[str, Cost], base: Plan, folder: Path
) -> tuple[dict[str, NeckResult], str]:
    """With a line that says how the latency was measured."""
    keep_freed_memory()
    hardware, chosen = Hardware.choose(base.train.precision), base.dataset.val.sample(TIMED_IMAGES)
    inputs = [base.data.inference_mapper(read_labelled(image)) | {"paste_masks": False} for image in chosen]
    detectors = {neck: _detector(own[0], hardware) for neck, own in runs.items()}
    with torch.no_grad(), hardware.autocast():
        latencies = time_in_turns(detectors, inputs, warm_up=SIGHTS if hardware.device.type == "cuda" else 1)
    results = {
        neck: NeckResult(
            scores_by_seed([run.scores() for run in own]),
            costs[neck],
            latencies[neck],
            [run.plan.folder.path.relative_to(folder).as_posix() for run in own],
        )
        for neck, own in runs.items()
    }
    return results, (
        f"{hardware.describe_device()}, {hardware.describe_precision()}; {len(inputs)} val images at "
        f"data.test_size={base.data.test_size}, one at a time, from resized pixels to detections"
    )
