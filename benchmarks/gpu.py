"""The GPU's tests, and then its benchmark against stock Detectron2: within 8 minutes, and with no network."""

import argparse
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
SECONDS, TEST_SECONDS = 460, 200
TESTS = [
    *(f"tests/engine/test_{name}.py" for name in ("learning", "gpu_ranks", "graphs")),
    *(f"tests/{folder}/test_precision.py" for folder in ("necks", "modeling")),
]


def outcome(arguments: list[str], seconds: float) -> str:
    """What is out of time is interrupted, so that it can end its own processes."""
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    with subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=offline) as process:
        try:
            return "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
            return f"stopped after {seconds:.0f} s"


def main() -> int:
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a data set with polygons, such as COCO or a sample of it")
    parser.add_argument("--output", type=Path, default=Path("output/gpu"), help="keeps the data and weights")
    parser.add_argument("--rehearse", action="store_true", help="run without a GPU, and with no time limit")
    args = parser.parse_args()
    if not (torch.cuda.is_available() or args.rehearse):
        parser.error("torch sees no GPU. Add --rehearse to take the same steps on the CPU.")
    slack = 10**6 if args.rehearse else 0
    tests = ["-m", "pytest", "--gpu", "--full-size", "--numprocesses=logical", "--maxprocesses=10"]
    tests += ["--maxschedchunk=1", *TESTS]
    race = ["benchmarks/speed.py", str(args.root.resolve()), f"--output={args.output.resolve()}"]
    race += ["--from-scratch", "--detectors", "retinanet", "mask_rcnn", "--parts"]
    untimed = {"Tests": tests, "Weights": [*race, "weights"]}
    with ThreadPoolExecutor() as threads:
        results = threads.map(partial(outcome, seconds=TEST_SECONDS + slack), untimed.values())
    outcomes = dict(zip(untimed, results, strict=True))
    left = SECONDS + slack - (time.monotonic() - start)
    outcomes["Benchmark"] = outcome([*race, "training", "inference"], left)
    print(*(f"{name}: {result}." for name, result in outcomes.items()), f"{time.monotonic() - start:.0f} s")
    return int(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
