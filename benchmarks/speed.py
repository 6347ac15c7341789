"""d2necks against MMDetection and stock Detectron2, side by side: see docs/performance.md."""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path

from race import models
from race.inputs import DETECTORS, Inputs
from race.necks import necks
from race.turns import Row
from runs import print_table

from d2necks.engine.hardware import Hardware

PARTS = ("weights", "training", "inference", "command", "necks", "evaluation", "loading")


def rows(part: str, inputs: Inputs, detectors: list[str], rounds: int) -> Iterator[Row]:
    if part == "weights":  # The other parts would make them too.
        for detector in detectors:
            inputs.ours(detector)
    elif part == "necks":
        yield from necks(rounds)
    elif part == "evaluation":
        from race.evaluation import evaluation  # It imports `detectron2._C`, which a bare checkout lacks.

        yield from evaluation(inputs.source, min(rounds, 3))
    elif part == "command":
        yield from models.command(inputs, detectors[-1], min(rounds, 3))
    else:
        for detector in ["faster_rcnn", "mask_rcnn"] if part == "loading" else detectors:
            yield from getattr(models, part)(inputs, detector, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a data set with polygons, such as COCO or a sample of it")
    parser.add_argument(
        "--mmdetection", type=Path, metavar="PYTHON", help="of its environment; needs COCO's classes"
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--detectors", nargs="+", choices=DETECTORS, default=list(DETECTORS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--from-scratch", action="store_true", help="download no ImageNet weights")
    parser.add_argument(
        "--output", type=Path, default=Path("output/speed"), help="keeps the data and weights"
    )
    args = parser.parse_args()
    inputs = Inputs(args.root, args.output.resolve(), args.mmdetection, args.from_scratch)
    hardware, table = Hardware.choose(), []
    for part in args.parts:
        for row in rows(part, inputs, args.detectors, args.rounds):
            table.append(row.cells())
            print(*table[-1], sep="  ", flush=True)
    for run in inputs.folder.glob("run_*"):
        shutil.rmtree(run)
    print(f"\n{hardware.describe_device()}; by default {hardware.describe_precision()}\n")
    print_table(Row.HEADER, table)


if __name__ == "__main__":
    main()
