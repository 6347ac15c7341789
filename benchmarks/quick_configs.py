"""Trains the quick configs one after another, and prints each one's AP and wall time."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

COLUMNS = ("AP", "AP50", "APs", "APm", "APl")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--necks", default="fpn,msba,bft")
    parser.add_argument("--output", type=Path, default=Path("output/benchmark"))
    parser.add_argument("overrides", nargs="+", metavar="key=value", help="at least data.root")
    args = parser.parse_args()
    rows = [["Neck", *COLUMNS, "Minutes"], ["---"] * (len(COLUMNS) + 2)]
    for neck in args.necks.split(","):
        run = args.output / neck
        arguments = [f"--config-file=quick/{neck}_atss_R_18.py", f"train.output_dir={run}", *args.overrides]
        start = time.monotonic()
        subprocess.run([sys.executable, "-m", "d2necks", "train", *arguments], check=True)
        minutes = (time.monotonic() - start) / 60
        last = json.loads((run / "metrics.json").read_text().splitlines()[-1])
        figures = [*(last.get(f"bbox/{name}", float("nan")) for name in COLUMNS), minutes]
        rows.append([neck.upper(), *(f"{figure:.1f}" for figure in figures)])
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
