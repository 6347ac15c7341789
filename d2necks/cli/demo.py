"""Draw a data set of shapes, train on it, evaluate, and draw the predictions."""

import argparse
import shutil
from pathlib import Path

from d2necks.cli.predict import THRESHOLD
from d2necks.errors import UserError
from d2necks.output import make_folder

MARKER = ".d2necks-demo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output", type=Path, default=Path("output/demo"), metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="changes to the demo's config")


def _clear(folder: Path) -> None:
    """Remove what an earlier demo wrote, and nothing else."""
    from d2necks.engine.run_folder import RunFolder

    make_folder(folder)
    if any(folder.iterdir()) and not (folder / MARKER).exists():
        raise UserError(
            f"{folder} holds files that are not the demo's. Move them, or choose another --output."
        )
    (folder / MARKER).touch()
    for name in ("data", "predictions"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for file in [*RunFolder(folder).own_files(), *folder.glob("events.out.*")]:
        file.unlink()


def run(args: argparse.Namespace) -> int:
    from d2necks.data.shapes import write_shapes
    from d2necks.engine import train
    from d2necks.engine.config import SHIPPED
    from d2necks.engine.predict_files import predict_files
    from d2necks.engine.predictor import Predictor

    folder = args.output.expanduser()
    _clear(folder)
    write_shapes(folder / "data", train=800, val=64, size=160)
    train.run(
        str(SHIPPED / "demo.py"),
        [*args.overrides, f"data.root={folder / 'data'}", f"train.output_dir={folder}"],
    )
    predict_files(Predictor(folder), [folder / "data/images/val"], folder / "predictions", THRESHOLD)
    return 0
