"""Write one HTML page on a run: its curves, its errors and what its neck learned."""

import argparse
import os
from pathlib import Path

from d2necks.cli.predict import add_trust_argument
from d2necks.output import printable


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (a "~name" stays)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=_path, metavar="RUN", help="a run folder, or a checkpoint")
    parser.add_argument("--output", type=_path, metavar="FILE", help="default: report.html in the run folder")
    add_trust_argument(parser)
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="such as data.root=FOLDER, if the data has moved"
    )


def run(args: argparse.Namespace) -> int:
    from d2necks.engine.report import write_report

    print(printable(f"Wrote {write_report(args.run, args.output, args.overrides, args.trust)}"))
    return 0
