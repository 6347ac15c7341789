"""Trains the quick configs one after another, and prints each one's AP and wall time."""

import argparse
from pathlib import Path

from runs import figures, print_table, train

COLUMNS = ("AP", "AP50", "APs", "APm", "APl")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--necks", default="fpn,msba,bft")
    parser.add_argument("--output", type=Path, default=Path("output/benchmark"))
    parser.add_argument("overrides", nargs="+", metavar="key=value", help="at least data.root")
    args = parser.parse_args()
    rows = []
    for neck in args.necks.split(","):
        metrics = train(f"quick/{neck}_atss_R_18.py", args.output / neck, args.overrides)
        rows.append([neck.upper(), *figures(metrics, [*(f"bbox/{name}" for name in COLUMNS), "minutes"])])
    print_table(["Neck", *COLUMNS, "Minutes"], rows)


if __name__ == "__main__":
    main()
