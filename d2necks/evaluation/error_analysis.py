"""Where a detector goes wrong: by score, by class and size, by kind of error, and by image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from d2necks.data.dataset import Split
from d2necks.evaluation.detections import Detections
from d2necks.evaluation.matching import IOU, Matching

THRESHOLDS = np.arange(1001) / 1000
"""So that the threshold that is printed is the one that was measured."""
NEAR_IOU = 0.1
KINDS = {
    "Cls": "class",
    "Loc": "location",
    "Both": "both",
    "Dupe": "duplicate",
    "Bkg": "background",
    "Miss": "missed",
}
"""TIDE's names (Bolya et al., 2020), and ours."""


class Tally(NamedTuple):
    """Counts of one shape. A rate is from 0 to 100, or NaN if there is nothing to take it of."""

    right: np.ndarray
    wrong: np.ndarray
    objects: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return _rate(self.right, self.right + self.wrong)

    @property
    def recall(self) -> np.ndarray:
        return _rate(self.right, self.objects)

    @property
    def f1(self) -> np.ndarray:
        return _rate(2 * self.right, self.right + self.wrong + self.objects)


def _rate(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return 100 * part / whole


def _sweep(right_scores: np.ndarray, wrong_scores: np.ndarray, objects: int) -> Tally:
    """Of the detections at or above each of `THRESHOLDS`."""
    right, wrong = (len(x) - np.searchsorted(np.sort(x), THRESHOLDS) for x in (right_scores, wrong_scores))
    return Tally(right, wrong, np.full_like(right, objects))


def _best_threshold(sweep: Tally) -> float:
    """The highest of those with the best F1. NaN if no detection is right."""
    return float(THRESHOLDS[::-1][np.nanargmax(sweep.f1[::-1])]) if sweep.right.any() else np.nan


class ErrorKind(NamedTuple):
    errors: int
    """At the threshold."""
    gain: float
    """In AP50, over all detections, if these errors alone were mended."""


class Mistakes(NamedTuple):
    """One image at the threshold."""

    image: int
    found: Detections
    right: np.ndarray
    """For each detection."""
    missed: np.ndarray
    """For each object."""


@dataclass(frozen=True)
class Analysis:
    task: str
    summary: dict[str, float]
    precision: np.ndarray
    """(IoUs, 101 recalls, classes, sizes), or -1 where there is no object."""
    sweep: Tally
    """All classes together, at each of `THRESHOLDS`."""
    threshold: float
    """It has the best F1, or is 0 if no detection is right. The rest is at this score and `IOU`."""
    class_thresholds: list[float]
    tally: Tally
    """(classes, sizes)."""
    confusion: np.ndarray
    """(classes + 1, classes + 1): labels by detections. The last of each is nothing."""
    kinds: dict[str, ErrorKind]
    worst: list[Mistakes]


def _worst(confident: Matching, count: int) -> list[Mistakes]:
    """The images with the most wrong detections and missed objects."""
    right, _, missed = confident.outcomes()
    rights = np.split(right, np.cumsum([len(x.rows) for x in confident.found])[:-1])
    misses = np.split(missed, confident.split.starts[1:-1])
    errors = np.array([(~own).sum() + lost.sum() for own, lost in zip(rights, misses, strict=True)])
    chosen = np.argsort(-errors, kind="stable")[:count].tolist()
    return [Mistakes(i, confident.found[i], rights[i], misses[i]) for i in chosen if errors[i]]


def analyse(
    split: Split, found: Sequence[Detections], classes: int, limit: int, task: str, worst: int = 6
) -> Analysis:
    """For the task 'bbox' or 'segm', with at most `limit` detections in an image."""
    every = Matching.of(split, found, classes, limit, task)
    (right, wrong, _), (scores, labels) = every.outcomes(), every.rows[:, 4:].T
    objects = np.bincount(split.objects["label"][~split.objects["crowd"]], minlength=classes)
    sweep = _sweep(scores[right], scores[wrong], int(objects.sum()))
    threshold = float(np.nan_to_num(_best_threshold(sweep)))
    class_thresholds = [
        _best_threshold(_sweep(scores[right & (labels == k)], scores[wrong & (labels == k)], count))
        for k, count in enumerate(objects.tolist())
    ]
    # A detection on a crowd is wrong for hotcoco's confusion matrix, and one near it misplaced for TIDE.
    counted = right | wrong
    confident = every.only(kept := counted & (scores >= threshold))
    counts = every.only(kept, crowds=False).evaluation.tide_errors(IOU, NEAR_IOU)["counts"]
    gains = every.only(counted, crowds=False).evaluation.tide_errors(IOU, NEAR_IOU)["delta_ap"]
    precision, recall = every.curves()
    return Analysis(
        task=task,
        summary=every.summary(precision, recall),
        precision=precision,
        sweep=sweep,
        threshold=threshold,
        class_thresholds=class_thresholds,
        tally=Tally(*np.moveaxis(confident.tallies(), 2, 0)),
        confusion=confident.evaluation.confusion_matrix(IOU)["matrix"].astype(int),
        kinds={name: ErrorKind(counts[key], 100 * gains[key]) for key, name in KINDS.items()},
        worst=_worst(confident, worst),
    )
