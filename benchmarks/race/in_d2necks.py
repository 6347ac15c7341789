"""Our side, where no command prints a line for each turn: `detect MODEL DATA PRECISION`, or `load ...`."""

import sys
from itertools import cycle
from pathlib import Path

from d2necks import Predictor


def detect(model: str, data: str, precision: str) -> None:
    predictor = Predictor(model, precision=precision)
    for file in cycle(sorted(Path(data).glob("val2017/*"))):
        print("turn", len(predictor(file)))


def load(config: str, *overrides: str) -> None:
    from d2necks.engine.launch import Cluster
    from d2necks.engine.plan import plan_training
    from d2necks.engine.setting_up import set_up

    rank, _ = set_up(plan_training(config, list(overrides), Cluster(), False, ()), training=True)
    for _batch in rank.batches(range(10**6)):
        print("turn")


if __name__ == "__main__":
    (detect if sys.argv[1] == "detect" else load)(*sys.argv[2:])
