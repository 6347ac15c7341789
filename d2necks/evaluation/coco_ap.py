"""COCO's box AP."""

from collections.abc import Sequence

import hotcoco
import numpy as np
from detectron2.structures import Instances

from d2necks.data.dataset import Split


def as_rows(instances: Instances) -> np.ndarray:
    """Detections -> (D, 6): x, y, width, height, score, class."""
    x0, y0, x1, y1 = instances.pred_boxes.tensor.cpu().numpy().astype(np.float64).T
    return np.stack([x0, y0, x1 - x0, y1 - y0, instances.scores.cpu(), instances.pred_classes.cpu()], 1)


def _ground_truth(split: Split, num_classes: int) -> hotcoco.COCO:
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
    images = [{"id": i, "height": h, "width": w} for i, (h, w) in enumerate(split.sizes.tolist(), 1)]
    categories = [{"id": i, "name": str(i)} for i in range(1, num_classes + 1)]
    return hotcoco.COCO({"images": images, "annotations": annotations, "categories": categories})


def _percent(precision: np.ndarray) -> float:
    known = precision[precision >= 0]
    return 100 * float(known.mean()) if known.size else float("nan")


def box_ap(
    split: Split, detections: Sequence[np.ndarray], classes: Sequence[str], max_detections: int = 100
) -> dict[str, float]:
    """AP from 0 to 100, under Detectron2's names, given each image's rows (see `as_rows`).

    A size or a class with no object in the split has NaN.
    """
    truth = _ground_truth(split, len(classes))
    rows = np.concatenate([np.insert(found, 0, i, axis=1) for i, found in enumerate(detections, 1)])
    rows[:, 6] += 1
    evaluation = hotcoco.COCOeval(truth, truth.load_res(rows), "bbox")
    evaluation.params.max_dets = [max_detections]
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    precision = np.asarray(evaluation.eval["precision"])[..., -1]  # IoU, recall, class, size
    return {
        "AP": _percent(precision[..., 0]),
        "AP50": _percent(precision[0, ..., 0]),
        "AP75": _percent(precision[5, ..., 0]),
        **{f"AP{size}": _percent(precision[..., index]) for index, size in enumerate("sml", 1)},
        **{f"AP-{name}": _percent(precision[:, :, index, 0]) for index, name in enumerate(classes)},
    }
