"""Count a model's operations and parameters, by part."""

import argparse
import json
from dataclasses import asdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", metavar="CONFIG", help="a config file, a shipped one's name, a run folder or a checkpoint"
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="changes to the config")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run(args: argparse.Namespace) -> int:
    from d2necks.engine.costing import config_cost
    from d2necks.evaluation.cost import MASKS, ROIS, SIZE

    cost, classes = config_cost(args.config, args.overrides)
    if args.json:
        print(json.dumps(asdict(cost)))
        return 0
    print(
        f"One {SIZE[1]}x{SIZE[0]} image and {classes} classes; in an R-CNN, {ROIS} RoIs and {MASKS} masks.\n"
    )
    print(f"{'':<10}{'G multiply-accumulates':>24}{'M parameters':>15}")
    for part, gmacs in cost.gmacs.items():
        print(f"{part:<10}{gmacs:>24.2f}{cost.parameters[part] / 1e6:>15.3f}")
    print("\nCounted: convolutions, matrix products, attention and deformable sampling.")
    print(f"Not counted: {', '.join(cost.uncounted)}.")
    return 0
