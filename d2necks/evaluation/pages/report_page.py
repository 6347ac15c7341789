"""The page of `d2necks report`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from d2necks.data.dataset import Dataset
from d2necks.evaluation.coco_ap import mean_percent
from d2necks.evaluation.error_analysis import THRESHOLDS, Analysis, Tally
from d2necks.evaluation.matching import SIZES
from d2necks.evaluation.neck_probe import StageView
from d2necks.evaluation.pages.charts import COLOURS, GREY, INK, address, chart
from d2necks.evaluation.pages.neck_pictures import Sample, neck_section
from d2necks.evaluation.pages.rendering import render
from d2necks.evaluation.pages.worst_pictures import worst_picture

MATRIX_CLASSES = 25
Metrics = Sequence[dict[str, float]]


@dataclass(frozen=True)
class Findings:
    """Of a checkpoint, on the val split."""

    dataset: Dataset
    analyses: list[Analysis]
    """Of boxes, and then of any masks."""
    stages: list[StageView]
    samples: list[Sample]
    """The images that the stages were watched on."""


@dataclass(frozen=True)
class Report:
    title: str
    metrics: Metrics
    facts: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    findings: Findings | None = None
    """None before the run's first checkpoint."""


def _curves(metrics: Metrics, names: dict[str, str], axis: str, marker: str = "") -> str | None:
    """Of those keys that the run has logged."""
    series = {
        name: points
        for key, name in names.items()
        if (points := [(line["iteration"] + 1, line[key]) for line in metrics if key in line])
    }
    if not series:
        return None
    with chart("Step", axis) as axes:
        for name, points in series.items():
            look: dict[str, Any] = {"color": INK} if name == "total" else {}
            axes.plot(*np.transpose(points), marker=marker if len(points) > 1 else "o", label=name, **look)
        axes.set(xlim=(0, 1.03 * max(line["iteration"] + 1 for line in metrics)), ylim=(0, None))
        axes.locator_params("x", integer=True)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=1.2)
        return address(axes)


def _history(metrics: Metrics) -> dict[str, str | None]:
    keys = sorted({key for line in metrics for key in line if key.startswith("loss")})
    losses = {"total_loss": "total"} | {key: key.removeprefix("loss_") for key in keys}
    tasks = {"bbox": "box", "segm": "mask"}
    scores = {f"{task}/{ap}": f"{kind} {ap}" for task, kind in tasks.items() for ap in ("AP", "AP50", "AP75")}
    return {"loss": _curves(metrics, losses, "Loss"), "ap": _curves(metrics, scores, "AP on val", ".")}


def _by_threshold(analysis: Analysis) -> str:
    with chart("Score threshold", "%") as axes:
        for name in ("precision", "recall"):
            axes.plot(THRESHOLDS, getattr(analysis.sweep, name), label=name)
        axes.plot(THRESHOLDS, analysis.sweep.f1, color=INK, linewidth=2, label="F1")
        axes.axvline(analysis.threshold, color=GREY, linestyle=":")
        axes.set(xlim=(0, 1), ylim=(0, 102))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=1.2)
        return address(axes)


def _by_recall(analysis: Analysis) -> str:
    with chart("Recall (%)", "Precision (%)") as axes:
        for index, (size, colour) in enumerate(zip(SIZES, (INK, *COLOURS), strict=False)):
            if analysis.tally.objects[:, index].any():
                curve = list(map(mean_percent, analysis.precision[0, :, :, index]))
                axes.plot(curve, color=colour, linewidth=1.5 if index else 2, label=size)
        axes.set(xlim=(0, 100), ylim=(0, 102))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=1.2)
        return address(axes)


def _row(name: str, tally: Tally, precision: np.ndarray) -> dict[str, Any]:
    """Of several classes or of one, with a tally for each size."""
    return {"name": name, "tally": tally, "ap": mean_percent(precision), "ap50": mean_percent(precision[0])}


def _class_rows(analysis: Analysis, names: list[str]) -> list[dict[str, Any]]:
    rows = []
    for index, name in enumerate(names):
        tally, precision = Tally(*(x[index] for x in analysis.tally)), analysis.precision[:, :, index, 0]
        points = [f"{x},{30 - 30 * y:.1f}" for x, y in enumerate(precision[0].tolist()) if y >= 0]
        extras = {"curve": " ".join(points), "threshold": analysis.class_thresholds[index]}
        if tally.objects[0] or tally.wrong[0]:
            rows.append(_row(name, tally, precision) | extras)
    return rows


def _matrix(confusion: np.ndarray, names: list[str]) -> dict[str, Any]:
    """Of the classes that occur. Beyond `MATRIX_CLASSES`, the rarest are taken together."""
    totals = (confusion.sum(0) + confusion.sum(1))[:-1]
    common = [k for k in np.argsort(-totals, kind="stable").tolist() if totals[k]]
    groups = [(names[k], [k]) for k in sorted(common[:MATRIX_CLASSES])]
    if rest := common[MATRIX_CLASSES:]:
        groups.append((f"({len(rest)} others)", rest))
    members = [*(own for _, own in groups), [len(names)]]
    cells = [[int(confusion[np.ix_(row, column)].sum()) for column in members] for row in members]
    return {"names": [name for name, _ in groups], "cells": cells}


def _section(analysis: Analysis, names: list[str]) -> dict[str, Any]:
    total = Tally(*(x.sum(0) for x in analysis.tally))
    return {
        "analysis": analysis,
        "kind": "mask" if analysis.task == "segm" else "box",
        "total": total,
        "by_threshold": _by_threshold(analysis),
        "by_recall": _by_recall(analysis),
        "sizes": [_row(size, total, analysis.precision[..., index]) for index, size in enumerate(SIZES)],
        "classes": (rows := _class_rows(analysis, names)),
        "absent": len(names) - len(rows),
        "matrix": _matrix(analysis.confusion, names),
    }


def report_page(report: Report) -> bytes:
    values: dict[str, Any] = {"sections": []}
    if findings := report.findings:
        names, last = findings.dataset.distinct_names, findings.analyses[-1]
        values = {
            "sections": [_section(analysis, names) for analysis in findings.analyses],
            "worst": [worst_picture(findings.dataset.val, x, names, last.task == "segm") for x in last.worst],
            "neck": neck_section(findings.stages, findings.samples),
        }
    return render("report.html", report=report, history=_history(report.metrics), **values)
