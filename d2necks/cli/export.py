"""Write a trained model as a zoo folder, a safetensors file or an ONNX graph."""

import argparse
from pathlib import Path

from d2necks.cli.predict import add_model_arguments
from d2necks.output import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--format", required=True, choices=("zoo", "safetensors", "onnx"))
    parser.add_argument(
        "--output", type=Path, required=True, metavar="PATH", help="a folder for zoo, or else a file"
    )
    parser.add_argument("--int8", action="store_true", help="quantise the ONNX graph on the run's own data")
    parser.add_argument(
        "overrides", nargs="*", metavar="data.key=value", help="for --int8, if the data has moved"
    )


def run(args: argparse.Namespace) -> int:
    from d2necks.export.command import export

    print(
        printable(
            f"Wrote {export(args.model, args.format, args.output, args.int8, args.overrides, args.trust)}"
        )
    )
    return 0
