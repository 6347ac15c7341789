"""Kills a run with SIGKILL at random moments, resumes it each time, and compares it with an unbroken one."""

import argparse
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from d2necks.data.shapes import write_shapes

AUGMENTATIONS = [
    {"_target_": "d2necks.data.augmentations.RandomZoom", "long": 160, "low": 0.7, "high": 1.3},
    {"_target_": "d2necks.data.augmentations.RandomWindow", "size": 128},
    {"_target_": "detectron2.data.transforms.RandomFlip"},
]


def _kill_once(command: list[str], run: Path, step: int, delay: float) -> None:
    """`delay` seconds after this start of the run has logged that step, or a later one."""
    log = run / "log.txt"
    before = log.stat().st_size if log.exists() else 0

    def reached() -> bool:
        new = log.read_bytes()[before:] if log.exists() else b""
        return any(int(done) >= step for done in re.findall(rb"step (\d+)/", new))

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        while not reached() and process.poll() is None:
            time.sleep(0.005)
        time.sleep(delay)
        if process.poll() is not None:
            raise RuntimeError(f"the run ended by itself, with status {process.returncode}")
        os.killpg(process.pid, signal.SIGKILL)


def _outcome(run: Path) -> dict[str, object]:
    files = {name: torch.load(run / f"model_{name}.pth", weights_only=True) for name in ("final", "best")}
    lines = map(json.loads, (run / "metrics.json").read_text().splitlines())
    tensors = {
        f"{name}: {key}": x.numpy().tobytes()
        for name, file in files.items()
        for key, x in file["model"].items()
    }
    return {**tensors, "AP": [(line["iteration"], line["bbox/AP"]) for line in lines if "bbox/AP" in line]}


def kill_and_resume(data: Path, folder: Path, kills: int, steps: int, more: Sequence[str]) -> list[str]:
    """What differs at the end: tensors of the final or the best model, or the list of APs."""
    command = [
        *(sys.executable, "-m", "d2necks", "train", "--config-file=demo.py", "--resume", f"data.root={data}"),
        *(f"data.augmentations={AUGMENTATIONS}", "train.batch_size=4", f"train.max_iter={steps}"),
        *("train.checkpoint_period=2", "train.eval_period=6", "train.log_period=1", *more),
    ]
    whole, broken, moments = folder / "whole", folder / "broken", random.Random(0)
    subprocess.run([*command, f"train.output_dir={whole}"], check=True, stdout=subprocess.DEVNULL)
    seconds = (whole / "model_final.pth").stat().st_mtime - (whole / "config.yaml").stat().st_mtime
    for step in sorted(moments.sample(range(1, steps * 3 // 4), kills)):
        # Anywhere in the next two steps, which have a save, and at times an evaluation.
        _kill_once(
            [*command, f"train.output_dir={broken}"], broken, step, moments.uniform(0, 2 * seconds / steps)
        )
    subprocess.run([*command, f"train.output_dir={broken}"], check=True, stdout=subprocess.DEVNULL)
    expected, found = _outcome(whole), _outcome(broken)
    return [key for key in expected if expected[key] != found[key]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--steps", type=int, default=120)
    args, failed = parser.parse_args(), False
    for more in (["data.workers=2"], ["--num-gpus=2", "data.workers=1"]):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_shapes(folder / "data", train=50, val=8, size=160)
            different = kill_and_resume(folder / "data", folder, args.kills, args.steps, more)
            log = (folder / "broken/log.txt").read_text()
            resumed = [line.split()[-1] for line in log.splitlines() if "after step" in line]
        print(f"{' '.join(more)}: {args.kills} kills; resumed after steps {', '.join(resumed)}")
        print(
            f"  {len(different)} things differ: {different[:3]}" if different else "  the same, bit for bit"
        )
        failed |= bool(different)
    return failed


if __name__ == "__main__":
    sys.exit(main())
