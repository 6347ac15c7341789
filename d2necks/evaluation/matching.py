"""Detections matched to a split's objects, as COCO's evaluation matches them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple, Self

import hotcoco
import numpy as np

from d2necks.data.dataset import Split
from d2necks.evaluation.coco_ap import matched, mean_percent, six_aps
from d2necks.evaluation.detections import Detections

IOU = 0.5
SIZES = ("all", "small", "medium", "large")


def _without_crowds(split: Split) -> Split:
    kept = ~split.objects["crowd"]
    return replace(
        split,
        starts=np.concatenate([[0], kept.cumsum()])[split.starts],
        objects=split.objects[kept],
        masks=None if split.masks is None else split.masks.subset(kept),
    )


class Matching(NamedTuple):
    """Detections and objects are numbered from 1, through all images in order."""

    split: Split
    found: Sequence[Detections]
    classes: int
    limit: int
    task: str
    evaluation: hotcoco.COCOeval

    @classmethod
    def of(cls, split: Split, found: Sequence[Detections], classes: int, limit: int, task: str) -> Self:
        """At each of COCO's IoUs, for the task 'bbox' or 'segm', with at most `limit` detections."""
        limits = [*(few for few in (1, 10) if few < limit), limit]
        return cls(split, found, classes, limit, task, matched(split, found, classes, limits, task))

    def only(self, keep: np.ndarray, crowds: bool = True) -> Self:
        """Of the detections where `keep` (D,) is true."""
        split = self.split if crowds else _without_crowds(self.split)
        parts = np.split(keep, np.cumsum([len(x.rows) for x in self.found])[:-1])
        found = [
            Detections(x.rows[own], None if x.masks is None else list(compress(x.masks, own)))
            for x, own in zip(self.found, parts, strict=True)
        ]
        return self.of(split, found, self.classes, self.limit, self.task)

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate([x.rows for x in self.found])

    def outcomes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At `IOU`: which detections are right, which are wrong, and which objects are missed.

        A detection on a crowd is neither, and a crowd is never missed.
        """
        status = self.evaluation.image_diagnostics(IOU)
        detections = np.array([status["dt_status"].get(i + 1, "") for i in range(len(self.rows))], str)
        objects = np.array([status["gt_status"].get(i + 1, "") for i in range(len(self.split.objects))], str)
        return detections == "tp", detections == "fp", objects == "fn"

    def tallies(self) -> np.ndarray:
        """(classes, `SIZES`, 3) at `IOU`: right detections, wrong ones, and objects.

        A right detection has its object's size, and a wrong one its own.
        """
        ranges, totals = self.evaluation.params.area_rng, np.zeros((self.classes, len(SIZES), 3), int)
        for x in filter(None, self.evaluation.eval_imgs):
            counted = [hit for hit, skip in zip(x["dtMatched"][0], x["dtIgnore"][0], strict=True) if not skip]
            own = counted.count(True), counted.count(False), x["gtIgnore"].count(False)
            totals[x["category_id"] - 1, ranges.index(x["aRng"])] += own
        return totals

    def curves(self) -> tuple[np.ndarray, np.ndarray]:
        """Precision (IoUs, 101 recalls, classes, `SIZES`) and recall (IoUs, classes, `SIZES`, limits).

        They are -1 where there is no object.
        """
        self.evaluation.accumulate()
        accumulated: Any = self.evaluation.eval
        return np.asarray(accumulated["precision"])[..., -1], np.asarray(accumulated["recall"])

    def summary(self, precision: np.ndarray, recall: np.ndarray) -> dict[str, float]:
        """COCO's twelve figures, from 0 to 100, given the `curves`. A size with no object has NaN."""
        limits, sizes = self.evaluation.params.max_dets, list(enumerate("sml", 1))
        return {
            **six_aps(precision),
            **{f"AR{limit}": mean_percent(recall[:, :, 0, index]) for index, limit in enumerate(limits)},
            **{f"AR{size}": mean_percent(recall[:, :, index, -1]) for index, size in sizes},
        }
