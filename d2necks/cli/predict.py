"""Detect objects in images and videos, and draw them."""

import argparse
from pathlib import Path

from d2necks.errors import UserError

THRESHOLD = 0.3


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a run folder, a checkpoint or an export")
    add_trust_argument(parser)


def add_trust_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="your own package, which the model uses",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "inputs", type=Path, nargs="+", metavar="INPUT", help="images, videos, folders or globs"
    )
    parser.add_argument(
        "--output", type=Path, required=True, metavar="DIR", help="for predictions.json and the pictures"
    )
    parser.add_argument(
        "--threshold",
        type=float,
        default=THRESHOLD,
        help="the lowest score that is drawn (default: %(default)s)",
    )
    parser.add_argument(
        "--tile", type=int, metavar="PIXELS", help="also look at each tile of this side, for small objects"
    )
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    parser.add_argument("--precision", default="auto", help="auto, fp32, bf16 or fp16")


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.threshold <= 1:
        raise UserError(f"--threshold is a score from 0 to 1, but is {args.threshold}.")
    from d2necks.engine.hardware import keep_freed_memory
    from d2necks.engine.predict_files import predict_files
    from d2necks.engine.predictor import Predictor

    keep_freed_memory()
    predictor = Predictor(args.model, args.device, args.precision, args.trust, tile=args.tile)
    return 1 if predict_files(predictor, args.inputs, args.output, args.threshold) else 0
