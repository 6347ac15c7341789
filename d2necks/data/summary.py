"""A split's counts, by class and by size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from d2necks.data.dataset import Split

SIZES = ("small", "medium", "large")
"""COCO's, which part at areas of 32 and 96 squared."""


def _counts(objects: np.ndarray) -> dict[str, Any]:
    sizes = np.bincount(np.digitize(objects["area"], [32**2, 96**2]), minlength=len(SIZES))
    return {"objects": len(objects), "by_size": dict(zip(SIZES, sizes.tolist(), strict=True))}


def summarise(split: Split, classes: Sequence[str]) -> dict[str, Any]:
    """A class with no objects has a `mean_box` of None."""
    objects = split.objects[np.argsort(split.objects["label"], kind="stable")]
    parts = np.split(objects, np.searchsorted(objects["label"], range(1, len(classes))))
    return {
        "images": len(split),
        "background_images": int((split.counts == 0).sum()),
        "most_objects_in_an_image": int(split.counts.max(initial=0)),
        "crowds": int(objects["crowd"].sum()),
        **_counts(objects),
        "by_class": {
            name: _counts(own) | {"mean_box": own["box"].mean(0).tolist() if len(own) else None}
            for name, own in zip(classes, parts, strict=False)
        },
    }
