"""The report of `d2necks check-data`. It reads the data exactly as training does."""

from pathlib import Path
from typing import Any

from d2necks.data.dataset import trainable
from d2necks.data.draft import Reading
from d2necks.data.layout import DataSource
from d2necks.data.problems import FileError, Place
from d2necks.data.summary import summarise
from d2necks.engine.config import resolve
from d2necks.engine.noise import silence_known_noise
from d2necks.engine.overrides import apply_overrides, data_overrides
from d2necks.engine.settings import SECTIONS, DataSettings
from d2necks.errors import UserError
from d2necks.evaluation import pictures
from d2necks.evaluation.contact_sheet import contact_sheet

SHEETS = Path("output/check-data")


def _source(root: str, overrides: list[str]) -> DataSource:
    config: dict[str, Any] = {section: {} for section in SECTIONS}
    apply_overrides(config, data_overrides(overrides, DataSource))
    return DataSettings(**resolve(config)["data"] | {"root": root})


def check_data(root: str, overrides: list[str], masks: bool, sheet: Path | None) -> dict[str, Any]:
    silence_known_noise()
    source = _source(root, overrides)
    sheet = sheet.expanduser() if sheet else SHEETS / f"{Path(root).expanduser().resolve().name}.jpg"
    if not pictures.may_be_replaced(sheet):
        raise UserError(f"{sheet} would be overwritten. Choose another --sheet.")
    reading = Reading(masks, source.ignore_exif, source.crowds)
    problems = reading.problems
    report: dict[str, Any] = {"format": None, "classes": [], "splits": {}, "held_out": False, "sheet": None}
    try:
        dataset = source.read(reading)
    except FileError as error:
        problems.error(error.cause, error.place)
    except UserError as error:
        problems.error(str(error).rstrip("."), Place(root))
    else:
        if not trainable(dataset.train.objects).any():
            problems.error("the train split has no boxes to train on", Place(root))
        names = dataset.distinct_names
        splits = {"train": summarise(dataset.train, names), "val": summarise(dataset.val, names)}
        pictures.save(contact_sheet(dataset), sheet)
        report = {
            "format": dataset.format,
            "classes": names,
            "splits": splits,
            "held_out": dataset.held_out,
            "sheet": str(sheet),
        }
    return report | {
        "errors": problems.errors,
        "warnings": problems.counts.total() - problems.errors,
        "problem_counts": [
            {"severity": severity, "kind": kind, "count": count}
            for (severity, kind), count in sorted(problems.counts.items())
        ],
        "problems": [
            {
                "severity": p.severity,
                "kind": p.kind,
                "file": str(p.place.file),
                "line": p.place.line,
                "text": str(p),
            }
            for p in problems.listed
        ],
    }
