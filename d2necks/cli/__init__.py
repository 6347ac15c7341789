"""The `d2necks` command. Each subcommand imports torch only when it runs, so that help is instant."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence

from d2necks.cli import check_data, compare, cost, demo, export, predict, report, train
from d2necks.errors import HOW_TO_GET, Stopped, UserError
from d2necks.output import printable

COMMANDS = {
    "train": train,
    "check-data": check_data,
    "predict": predict,
    "export": export,
    "cost": cost,
    "report": report,
    "compare": compare,
    "demo": demo,
}


def _hasten_exit() -> None:
    """Python would search all of torch's objects for garbage. Triton, if loaded, reports any that remain."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="d2necks", description="Train and run detectors with MSBA and BFT.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(subparsers.add_parser(name, help=module.__doc__, description=module.__doc__))
    argv = sys.argv[1:] if argv is None else argv
    name = parser.parse_args(argv[:1]).command if not argv or argv[0] not in COMMANDS else argv[0]
    # So that flags may come after the overrides or the inputs.
    args = subparsers.choices[name].parse_intermixed_args(argv[1:])
    atexit.register(_hasten_exit)
    try:
        return COMMANDS[name].run(args)
    except (UserError, OSError) as error:
        print(
            "error:", printable(" ".join(line.strip() for line in str(error).splitlines())), file=sys.stderr
        )
        return 1
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in HOW_TO_GET:
            raise
        print("error:", HOW_TO_GET[package], file=sys.stderr)
        return 1
    except (Stopped, KeyboardInterrupt) as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        return 130
