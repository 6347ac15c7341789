"""What `d2necks report` does: score a run's checkpoint on its val split, and write one page."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from d2necks.data.dataset import Split
from d2necks.data.mapper import read_labelled
from d2necks.engine.checkpoint import Checkpoint, find_checkpoint
from d2necks.engine.evaluate import detect_all
from d2necks.engine.launch import Cluster
from d2necks.engine.noise import silence_known_noise
from d2necks.engine.overrides import split_overrides
from d2necks.engine.plan import Plan
from d2necks.engine.plan_evaluation import plan_evaluation
from d2necks.engine.resume import latest_readable
from d2necks.engine.run_folder import RunFolder
from d2necks.engine.setting_up import Rank, set_up
from d2necks.engine.stopping import StopRequest
from d2necks.errors import UserError
from d2necks.evaluation.cost import count_parameters
from d2necks.evaluation.error_analysis import analyse
from d2necks.evaluation.neck_probe import probe_necks
from d2necks.evaluation.pages.neck_pictures import Sample
from d2necks.evaluation.pages.report_page import Findings, Report, report_page
from d2necks.output import make_folder, replacing

SAMPLES = 3
_READ = ("data.", "model.", "train.precision")


def write_report(run: Path, output: Path | None, overrides: Sequence[str], trust: Sequence[str]) -> Path:
    """`run` is a run folder, a checkpoint or an export. Returns the page's file."""
    silence_known_noise()
    for key in split_overrides(overrides):
        if not key.removeprefix("+").startswith(_READ):
            raise UserError(f"a report does not read {key!r}. It takes data.*, model.* and train.precision.")
    output = output or (run / "report.html" if run.is_dir() else run.with_name(f"{run.stem}_report.html"))
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise UserError(f"--output must be a file whose name ends in .html, but is {output}.")
    page = report_page(gather(run, overrides, trust))
    make_folder(output.parent)
    with replacing(output) as stream:
        stream.write(page)
    return output


def gather(run: Path, overrides: Sequence[str] = (), trust: Sequence[str] = ()) -> Report:
    folder, title = RunFolder(run if run.is_dir() else run.parent), run.resolve().name
    metrics = _metrics(folder) if run.is_dir() or run.match("model_*.pth") else []
    file, checkpoint, notes = latest_readable(folder) if run.is_dir() else (None, None, [])
    if file is None or checkpoint is None:
        if run.is_dir() and metrics:
            return Report(
                title, metrics, notes=["The run has no checkpoint yet, so there are only its curves."]
            )
        if (run / "runs").is_dir():
            raise UserError(f"{run} holds several runs. Name one of the folders in {run / 'runs'}.")
        file = find_checkpoint(run)
        checkpoint = Checkpoint.read(file)
    root = checkpoint.config["data"].get("root", "")
    if "data.root" not in split_overrides(overrides) and not Path(root).expanduser().exists():
        raise UserError(
            f"{run} was trained on {root}, which is not there. Add data.root=FOLDER, where it is now."
        )
    plan = plan_evaluation(None, [*overrides, f"train.init_checkpoint='{file}'"], Cluster(), trust)
    if plan.dataset.val.objects["crowd"].all():
        raise UserError(f"the val split of {plan.data.root} has no labels to score. Set another data.root.")
    rank, _ = set_up(plan, training=False)
    notes += [*_caveats(checkpoint, plan), *(f"Note: {note}" for note in plan.notes)]
    return Report(title, metrics, _facts(checkpoint, file, rank), notes, _findings(rank))


def _metrics(folder: RunFolder) -> list[dict[str, float]]:
    """A run that is under way may have written half a line."""
    lines = []
    for text in folder.metrics.read_bytes().splitlines() if folder.metrics.is_file() else ():
        with suppress(ValueError, AttributeError):
            line = {key: value for key, value in json.loads(text).items() if isinstance(value, int | float)}
            lines += [line] if "iteration" in line else []
    return lines


def _caveats(checkpoint: Checkpoint, plan: Plan) -> list[str]:
    notes = []
    if checkpoint.steps_done < checkpoint.steps_planned:
        notes.append(f"These weights are from step {checkpoint.steps_done} of {checkpoint.steps_planned}.")
    if checkpoint.val_digest not in ("", plan.dataset.digest(of_val=True)):
        notes.append("These val images or labels are not the ones that the run was evaluated on.")
    return notes


def _facts(checkpoint: Checkpoint, file: Path, rank: Rank) -> dict[str, str]:
    model, val = rank.model, rank.plan.dataset.val
    parts = [getattr(model.backbone, "bottom_up", model.backbone), *getattr(model.backbone, "necks", ())]
    names = ", ".join(type(part).__name__ for part in [*parts, model.scorer])
    kind = "held-out" if rank.plan.dataset.held_out else "val"
    return {
        "Model": f"{names}; {count_parameters(model) / 1e6:.2f} M parameters",
        "Weights": f"{file.name}, after {checkpoint.steps_done} steps",
        "Data": f"{rank.plan.data.root}: {len(val)} {kind} images, {len(val.objects)} objects",
        "Scored on": f"{rank.hardware.describe_device()}, {rank.hardware.describe_precision()}; "
        f"data.test_size={rank.plan.data.test_size}",
    }


def _samples(split: Split) -> list[int]:
    """Images with objects, from all over the split. They are the same for every run on it."""
    labelled = np.flatnonzero(split.counts)
    return sorted(np.random.default_rng(0).permutation(labelled)[:SAMPLES].tolist())


def _findings(rank: Rank) -> Findings:
    model, dataset, mapper = rank.model, rank.plan.dataset, rank.plan.data.inference_mapper
    stop = StopRequest(rank.hardware.device)
    try:
        found = detect_all(model, dataset.val, mapper, rank.hardware, rank.workers, stop)
    except torch.OutOfMemoryError as error:
        raise UserError("the GPU ran out of memory. Lower data.test_size, or free the GPU.") from error
    analyses = [
        analyse(dataset.val, found, len(dataset.classes), model.max_detections or 100, task)
        for task in ("bbox", "segm")[: 1 + model.masks]
    ]
    images = [dataset.val[index] for index in _samples(dataset.val)]
    inputs = [mapper(read_labelled(image)) for image in images]
    samples = [
        Sample(Path(image.file).name, x["image"].permute(1, 2, 0).numpy())
        for image, x in zip(images, inputs, strict=True)
    ]
    return Findings(dataset, analyses, probe_necks(model.cpu(), inputs), samples)
