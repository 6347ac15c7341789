"""COCO's AP, for boxes and for masks."""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np

from d2necks.data.dataset import Split
from d2necks.data.masks import run_lengths
from d2necks.evaluation.detections import Detections


def coco_labels(split: Split, num_classes: int, masks: bool) -> hotcoco.COCO:
    # Everything is numbered afresh from 1: COCO's matching takes an annotation id of 0 to mean "unmatched".
    columns = [split.objects[field].tolist() for field in ("box", "label", "crowd", "area")]
    annotations = [
        {
            "id": i,
            "image_id": image + 1,
            "category_id": label + 1,
            "bbox": box,
            "iscrowd": int(crowd),
            "area": area,
        }
        for i, (image, box, label, crowd, area) in enumerate(
            zip(split.owners.tolist(), *columns, strict=True), 1
        )
    ]
    if masks:
        assert split.masks is not None
        for annotation, mask, size in zip(
            annotations, split.masks, split.sizes[split.owners].tolist(), strict=True
        ):
            annotation["segmentation"] = run_lengths(mask, *size)
    images = [{"id": i, "height": h, "width": w} for i, (h, w) in enumerate(split.sizes.tolist(), 1)]
    categories = [{"id": i, "name": str(i)} for i in range(1, num_classes + 1)]
    return hotcoco.COCO({"images": images, "annotations": annotations, "categories": categories})


def coco_results(found: Sequence[Detections], masks: bool) -> Any:
    rows = np.concatenate([np.insert(x.rows, 0, i, axis=1) for i, x in enumerate(found, 1)])
    rows[:, 6] += 1
    if not masks:
        return rows
    # With no box, a detection's size is its mask's.
    encoded = [mask for x in found for mask in x.masks or ()]
    return [
        {"image_id": int(image), "category_id": int(label), "score": score, "segmentation": mask}
        for (image, score, label), mask in zip(rows[:, [0, 5, 6]].tolist(), encoded, strict=True)
    ]


def mean_percent(precision: np.ndarray) -> float:
    known = precision[precision >= 0]
    return 100 * float(known.mean()) if known.size else float("nan")


def matched(
    split: Split, found: Sequence[Detections], classes: int, limits: list[int], task: str
) -> hotcoco.COCOeval:
    """At each of COCO's IoUs, and with each of `limits` on an image's detections."""
    truth = coco_labels(split, classes, masks=task == "segm")
    evaluation = hotcoco.COCOeval(truth, truth.load_res(coco_results(found, masks=task == "segm")), task)
    evaluation.params.max_dets = limits
    evaluation.evaluate()
    return evaluation


def six_aps(precision: np.ndarray) -> dict[str, float]:
    """From the precision by IoU, recall, class and size."""
    return {
        "AP": mean_percent(precision[..., 0]),
        "AP50": mean_percent(precision[0, ..., 0]),
        "AP75": mean_percent(precision[5, ..., 0]),
        **{f"AP{size}": mean_percent(precision[..., index]) for index, size in enumerate("sml", 1)},
    }


def average_precision(
    split: Split,
    found: Sequence[Detections],
    classes: Sequence[str],
    max_detections: int = 100,
    task: str = "bbox",
) -> dict[str, float]:
    """AP from 0 to 100, under Detectron2's names, for the task 'bbox' or 'segm'.

    A size or a class with no object in the split has NaN.
    """
    evaluation = matched(split, found, len(classes), [max_detections], task)
    evaluation.accumulate()
    assert evaluation.eval is not None
    precision = np.asarray(evaluation.eval["precision"])[..., -1]
    by_class = {f"AP-{name}": mean_percent(precision[:, :, index, 0]) for index, name in enumerate(classes)}
    return six_aps(precision) | by_class
