"""An image's detections as plain arrays, and as entries of COCO's results."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from detectron2.structures import Instances

from d2necks.data.masks import Encoded, encode
from d2necks.evaluation.pasting import whole_masks


class Detections(NamedTuple):
    rows: np.ndarray
    """(D, 6): x, y, width, height, score, class."""
    masks: list[Encoded] | None = None

    @classmethod
    def of(cls, found: Instances) -> Self:
        found = found.to("cpu")
        x0, y0, x1, y1 = found.pred_boxes.tensor.numpy().astype(np.float64).T
        rows = np.stack([x0, y0, x1 - x0, y1 - y0, found.scores, found.pred_classes], 1)
        return cls(rows, list(map(encode, whole_masks(found))) if found.has("box_masks") else None)

    def records(self, image_id: int, category_ids: Sequence[int]) -> list[dict[str, Any]]:
        records = [
            {"image_id": image_id, "category_id": category_ids[int(label)], "bbox": box, "score": score}
            for *box, score, label in self.rows.tolist()
        ]
        for record, mask in zip(records, self.masks or (), strict=False):
            record["segmentation"] = mask
        return records
