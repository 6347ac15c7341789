"""Count a data set's images and objects, list its problems, and draw some of its labels."""

import argparse
import json
from pathlib import Path
from typing import Any

from d2necks.output import printable

SHOWN = 10
"""Of each kind of problem, without --json."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOT", help="the data set's folder")
    parser.add_argument("overrides", nargs="*", metavar="data.key=value", help="as for training")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument(
        "--masks", action="store_true", help="also check and draw the masks, as a mask model would"
    )
    parser.add_argument(
        "--sheet",
        type=Path,
        metavar="FILE",
        help="the picture (default: output/check-data/ and the folder's name)",
    )


def run(args: argparse.Namespace) -> int:
    from d2necks.engine.check_data import check_data

    report = check_data(args.root, args.overrides, args.masks, args.sheet)
    print(json.dumps(report) if args.json else printable("\n".join(_lines(report))))
    return int(report["errors"] > 0)


def _lines(report: dict[str, Any]) -> list[str]:
    lines = []
    for name, split in report["splits"].items():
        held = ", held out from train" if name == "val" and report["held_out"] else ""
        lines += [
            f"{name} ({report['format']}{held}): {split['images']} images, "
            f"{split['background_images']} with no object, at most {split['most_objects_in_an_image']} "
            f"objects in one; {split['crowds']} crowds"
        ]
        rows = [*split["by_class"].items(), ("(all)", split)]
        width = max(len(label) for label, _ in rows)
        lines.append(f"  {'':<{width}}" + "".join(f"{title:>9}" for title in ("objects", *split["by_size"])))
        for label, row in rows:
            lines.append(
                f"  {label:<{width}}" + "".join(f"{n:>9}" for n in (row["objects"], *row["by_size"].values()))
            )
        lines.append("")
    for counted in report["problem_counts"]:
        same = [
            p["text"]
            for p in report["problems"]
            if (p["severity"], p["kind"]) == (counted["severity"], counted["kind"])
        ]
        lines += [f"{counted['severity']}: {text}" for text in same[:SHOWN]]
        lines += [f"  and {counted['count'] - SHOWN} more like that"] if counted["count"] > SHOWN else []
    lines.append(f"{report['errors']} error(s), {report['warnings']} warning(s).")
    return lines + ([f"See the labels in {report['sheet']}"] if report["sheet"] else [])
