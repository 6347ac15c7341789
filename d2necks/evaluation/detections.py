"""An image's detections as plain arrays, and as entries of COCO's results."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from detectron2.layers import paste_masks_in_image
from detectron2.structures import Instances
from torch import Tensor

from d2necks.data.masks import Encoded, encode


def _pasted(found: Instances) -> Iterator[Tensor]:
    """One at a time, as each is as large as the image."""
    for mask, box in zip(found.box_masks, found.pred_boxes.tensor, strict=True):
        yield paste_masks_in_image(mask[None], box[None], found.image_size)[0]


class Detections(NamedTuple):
    rows: np.ndarray
    """(D, 6): x, y, width, height, score, class."""
    masks: list[Encoded] | None = None

    @classmethod
    def of(cls, found: Instances) -> Self:
        found = found.to("cpu")
        x0, y0, x1, y1 = found.pred_boxes.tensor.numpy().astype(np.float64).T
        rows = np.stack([x0, y0, x1 - x0, y1 - y0, found.scores, found.pred_classes], 1)
        masks = (
            found.pred_masks
            if found.has("pred_masks")
            else _pasted(found)
            if found.has("box_masks")
            else None
        )
        return cls(rows, None if masks is None else [encode(mask.numpy()) for mask in masks])

    def records(self, image_id: int, category_ids: Sequence[int]) -> list[dict[str, Any]]:
        records = [
            {"image_id": image_id, "category_id": category_ids[int(label)], "bbox": box, "score": score}
            for *box, score, label in self.rows.tolist()
        ]
        for record, mask in zip(records, self.masks or (), strict=False):
            record["segmentation"] = mask
        return records
