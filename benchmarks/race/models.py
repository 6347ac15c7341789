"""Whole programs against each other: training, prediction and data loading."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from statistics import mean

import torch

from race.inputs import DETECTORS, HERE, Inputs
from race.turns import Row, paused, race

PEERS = ("MMDetection", "Detectron2")
CUDA = torch.cuda.is_available()
LINES = 10 if CUDA else 1
"""Steps or images in a turn. A GPU's are too short to time singly."""
BATCH_SIZE = 2 if CUDA else 1
Commands = dict[str, list[object]]


def _peers(inputs: Inputs, job: str, detector: str, batch_size: int = BATCH_SIZE) -> Commands:
    commands: Commands = {}
    if inputs.mmdetection:
        weights = inputs.for_mmdetection(detector)
        commands["MMDetection"] = [
            inputs.mmdetection,
            HERE / "in_mmdetection.py",
            job,
            detector,
            inputs.data(),
        ]
        commands["MMDetection"] += [weights, batch_size]
    if detector != "atss":
        commands["Detectron2"] = [sys.executable, HERE / "in_detectron2.py", job, detector, inputs.data()]
        commands["Detectron2"] += [inputs.for_detectron2(detector), batch_size]
    return commands


def _settings(inputs: Inputs, detector: str, name: str, batch_size: int = BATCH_SIZE) -> list[object]:
    run = inputs.folder / f"run_{name}"
    shutil.rmtree(run, ignore_errors=True)
    start = f"train.init_checkpoint={inputs.ours(detector)}"
    return [f"data.root={inputs.data()}", start, f"train.batch_size={batch_size}", f"train.output_dir={run}"]


def training(inputs: Inputs, detector: str, rounds: int) -> Iterator[Row]:
    """The neck is that of the paper which has this detector."""
    neck, commands = "BFT" if detector == "atss" else "MSBA", _peers(inputs, "train", detector)
    if not commands:
        return
    variants = {"FPN": ("baselines", "train.precision=auto"), neck: (neck, "train.precision=auto")}
    if CUDA:
        variants["FPN, no graphs"] = "baselines", "train.cuda_graphs=False"
    else:
        variants |= {
            f"{name}, fp32": (folder, "train.precision=fp32") for name, (folder, _) in variants.items()
        }
    for name, (folder, setting) in variants.items():
        commands[name] = [sys.executable, HERE.parents[1] / "train_net.py"]
        commands[name] += [
            f"--config-file={folder}/{detector}_R_50_1x.py",
            *_settings(inputs, detector, name),
        ]
        commands[name] += ["train.log_period=1", setting]
    with paused(commands, LINES) as programs:
        times = race(programs, rounds)
    for name in variants:
        yield Row(f"Training step, {DETECTORS[detector]}", times, name, PEERS)


def inference(inputs: Inputs, detector: str, rounds: int) -> Iterator[Row]:
    commands = _peers(inputs, "detect", detector)
    if not commands:
        return
    variants = {"FPN": "auto"} | ({} if CUDA else {"FPN, fp32": "fp32"})
    for name, precision in variants.items():
        commands[name] = [sys.executable, HERE / "in_d2necks.py", "detect", inputs.ours(detector)]
        commands[name] += [inputs.data(), precision]
    with paused(commands, LINES) as programs:
        times = race(programs, rounds)
    found = {
        name: mean(int(line.split()[1]) for line in program.output if line.startswith("turn"))
        for name, program in programs.items()
    }
    for name in variants:
        counts = ", ".join(f"{found[side]:.0f}" for side in (name, *PEERS) if side in found)
        yield Row(f"`Predictor`, {DETECTORS[detector]}", times, name, PEERS, f"detections: {counts}")


def command(inputs: Inputs, detector: str, rounds: int) -> Iterator[Row]:
    """Start-up, drawing and the JSON of the results are included."""
    images, commands = inputs.data() / "val2017", _peers(inputs, "predict", detector)
    commands["FPN"] = [sys.executable, "-m", "d2necks", "predict", inputs.ours(detector), images]
    commands["FPN"] += ["--output", inputs.folder / "run_predict"]
    runs = {
        name: partial(subprocess.run, list(map(str, arguments)), check=True, capture_output=True)
        for name, arguments in commands.items()
    }
    work = f"`d2necks predict`, {DETECTORS[detector]}, {len(list(images.iterdir()))} images"
    yield Row(work, race(runs, rounds, warm_up=0), "FPN", PEERS)


def loading(inputs: Inputs, detector: str, rounds: int) -> Iterator[Row]:
    """Each side's loader, its workers and the process that receives the batches all share one core."""
    commands = _peers(inputs, "load", detector, batch_size=2)
    variants = {"no workers, as on a CPU": 0, "2 workers": 2}
    for name, workers in variants.items():
        commands[name] = [sys.executable, HERE / "in_d2necks.py", "load", f"baselines/{detector}_R_50_1x.py"]
        commands[name] += [*_settings(inputs, detector, "load", batch_size=2), f"data.workers={workers}"]
    with paused(commands, lines=100, one_core=True) as programs:
        times = race(programs, rounds)
    for name in variants:
        yield Row(f"Loading 200 images, {'masks' if 'mask' in detector else 'boxes'}", times, name, PEERS)
