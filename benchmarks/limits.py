"""What limits a CPU: the share of a training step and of a prediction in convolutions, and their rate."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from detectron2.utils.events import EventStorage
from race.inputs import DETECTORS, Inputs
from race.steps import convolutions
from runs import print_table

from d2necks import Predictor
from d2necks.engine.launch import Cluster
from d2necks.engine.plan import plan_training
from d2necks.engine.schedule import build_optimizer
from d2necks.engine.setting_up import set_up
from d2necks.engine.step import Stepper


def rows(inputs: Inputs, detector: str, precision: str, scratch: str) -> Iterator[list[str]]:
    settings = [f"data.root={inputs.data()}", f"train.init_checkpoint={inputs.ours(detector)}"]
    settings += ["train.batch_size=1", f"train.precision={precision}", f"train.output_dir={scratch}"]
    plan = plan_training(f"baselines/{detector}_R_50_1x.py", settings, Cluster(), False, ())
    predictor = Predictor(inputs.ours(detector), precision=precision)
    rank, _ = set_up(plan, training=True)
    stepper = Stepper(rank.model, build_optimizer(plan.config, rank.model), rank.hardware)
    works = {
        "Training step": partial(stepper, next(rank.batches(range(1)))),
        "`Predictor`": partial(predictor, plan.dataset.val[0].file),
    }
    for name, work in works.items():
        work()
        yield [f"{name}, {DETECTORS[detector]}", precision, convolutions(work, rank.hardware)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="as for speed.py")
    parser.add_argument("detector", choices=DETECTORS)
    parser.add_argument("--output", type=Path, default=Path("output/speed"), help="as for speed.py")
    args = parser.parse_args()
    inputs = Inputs(args.root, args.output.resolve(), None, False)
    with tempfile.TemporaryDirectory() as scratch, EventStorage():
        table = [
            row for precision in ("auto", "fp32") for row in rows(inputs, args.detector, precision, scratch)
        ]
    print_table(["Work", "Precision", "Profile"], table)


if __name__ == "__main__":
    main()
