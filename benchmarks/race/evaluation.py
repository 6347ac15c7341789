"""COCO evaluation at val2017's size, from each side's own form of the labels and detections to the AP."""

import contextlib
import copy
import io
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from detectron2 import _C
from detectron2.evaluation.fast_eval_api import COCOeval_opt
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from d2necks.data.dataset import LabelledImage, Split
from d2necks.data.layout import load_dataset
from d2necks.evaluation.coco_ap import average_precision, mean_percent
from d2necks.evaluation.detections import Detections
from race.turns import Row, race

IMAGES, DETECTIONS = 5000, 50
PEERS = {"pycocotools": COCOeval} | (
    {"Detectron2": COCOeval_opt} if hasattr(_C, "COCOevalEvaluateImages") else {}
)
"""Detectron2's evaluator is in its compiled module, which `make env` leaves empty."""


def _detections(image: LabelledImage, classes: int, random: np.random.Generator) -> Detections:
    """Each is one of the objects, moved a little or far. Half of them are in another class."""
    rows, encoded = [], []
    for index in random.integers(len(image.objects), size=DETECTIONS):
        box, outline = image.objects["box"][index], json.loads((image.masks or [])[index])
        shift = box[2:] * random.normal(size=2) * random.choice([0.03, 0.3])
        label = image.objects["label"][index] if random.random() < 0.5 else random.integers(classes)
        rows.append([*(box[:2] + shift), *box[2:], random.random(), label])
        shapes = (
            [(np.reshape(polygon, (-1, 2)) + shift).ravel().tolist() for polygon in outline]
            if isinstance(outline, list)
            else box[None]
        )
        mask = rle.merge(rle.frPyObjects(shapes, image.height, image.width))
        encoded.append({"size": mask["size"], "counts": mask["counts"].decode()})
    return Detections(np.array(rows), encoded)


def _as_coco(split: Split, classes: int) -> dict[str, Any]:
    annotations = [
        {"id": i, "image_id": owner, "category_id": label, "bbox": list(box), "iscrowd": int(crowd)}
        | {"area": area, "segmentation": json.loads(mask)}
        for i, (owner, (box, label, crowd, area), mask) in enumerate(
            zip(split.owners.tolist(), split.objects.tolist(), split.masks or (), strict=True), 1
        )
    ]
    images = [{"id": i, "height": h, "width": w} for i, (h, w) in enumerate(split.sizes.tolist())]
    categories = [{"id": i} for i in range(classes)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}


def _peer(evaluator: type, labels: dict[str, Any], records: list[dict[str, Any]], task: str) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        # They write to both, so each round gets its own.
        truth.dataset = labels | {"annotations": list(map(copy.copy, labels["annotations"]))}
        truth.createIndex()
        evaluation = evaluator(truth, truth.loadRes(list(map(copy.copy, records))), task)
        evaluation.params.maxDets = [100]  # As ours, which gives no recall at 1 and 10 detections.
        evaluation.evaluate()
        evaluation.accumulate()
    return mean_percent(evaluation.eval["precision"][..., 0, 0])


def evaluation(source: Path, rounds: int) -> Iterator[Row]:
    dataset, random = load_dataset(source, masks=True), np.random.default_rng(0)
    images = [split[i] for split in (dataset.train, dataset.val) for i in range(min(len(split), 50))]
    images, classes = [image for image in images if len(image.objects)], len(dataset.classes)
    found = [_detections(image, classes, random) for image in images]
    split = Split.of([images[i % len(images)] for i in range(IMAGES)])
    found = [found[i % len(images)] for i in range(IMAGES)]
    # With tied scores, the evaluators would have less sorting to do than they really have.
    found = [x._replace(rows=x.rows + np.outer(random.random(DETECTIONS), np.eye(6)[4]) / 100) for x in found]
    labels = _as_coco(split, classes)
    for task, unused in (("bbox", "segmentation"), ("segm", "bbox")):
        records = [record for i, x in enumerate(found) for record in x.records(i, range(classes))]
        records = [{key: value for key, value in record.items() if key != unused} for record in records]
        sides = {
            "d2necks": lambda task=task: average_precision(split, found, dataset.classes, task=task)["AP"],
            **{name: partial(_peer, evaluator, labels, records, task) for name, evaluator in PEERS.items()},
        }
        scores: list[float] = []
        turns = {name: lambda side=side, kept=scores: kept.append(side()) for name, side in sides.items()}
        times = race(turns, rounds, warm_up=0)
        if np.ptp(scores) > 1e-6:
            raise RuntimeError(f"the evaluators disagree: {scores}")
        for peer in PEERS:
            yield Row(f"Evaluation, {task}", times, "d2necks", [peer], f"AP {scores[0]:.2f} on every side")
