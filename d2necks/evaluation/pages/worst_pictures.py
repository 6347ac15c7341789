"""An image's mistakes, as outlines that a page lays over it."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from hotcoco import mask as rle
from PIL import Image

from d2necks.data import masks
from d2necks.data.dataset import Split
from d2necks.data.mapper import read_labelled
from d2necks.evaluation.error_analysis import Mistakes
from d2necks.evaluation.pages.rendering import picture_address

SIDE = 900
LABELS = 8
"""More would hide the image. The rest show under the pointer."""


def _outline(box: np.ndarray, mask: np.ndarray | None) -> str:
    """An SVG path round the mask, or round the box if there is none or it is empty."""
    if mask is None or not mask.any():
        x, y, width, height = box.tolist()
        return f"M{x:.1f} {y:.1f}h{width:.1f}v{height:.1f}h{-width:.1f}z"
    contours, _ = cv2.findContours(np.ascontiguousarray(mask), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return "".join("M" + " ".join(map(str, (0.5 + points).ravel().tolist())) + "z" for points in contours)


def _labels(shapes: list[dict[str, Any]], width: int, height: int) -> list[dict[str, Any]]:
    """Of the first mistakes, over a wrong one and under a missed one, unless another label is there."""
    size = width / 28
    placed: list[dict[str, Any]] = []
    for shape in (shape for shape in shapes if shape["kind"] != "right"):
        (left, top, _, tall), length = shape["box"], 0.6 * size * len(shape["text"])
        x = max(0, min(left, width - length))
        y = np.clip(
            top + tall + size if shape["kind"] == "missed" else top - size / 4, size, height - size / 4
        )
        if not any(abs(y - at["y"]) < size and at["x"] - length < x < at["end"] for at in placed):
            placed.append(shape | {"x": x, "y": y, "end": x + length, "size": size})
    return placed[:LABELS]


def worst_picture(split: Split, mistakes: Mistakes, names: list[str], by_masks: bool) -> dict[str, Any]:
    labelled, shapes = split[mistakes.image], []

    def add(kind: str, text: str, box: np.ndarray, mask: np.ndarray | None) -> None:
        shapes.append({"kind": kind, "text": text, "path": _outline(box, mask), "box": box.tolist()})

    for index, (row, right) in enumerate(zip(mistakes.found.rows, mistakes.right, strict=True)):
        mask = rle.decode(mistakes.found.masks[index]) if by_masks and mistakes.found.masks else None
        add("right" if right else "wrong", f"{names[int(row[5])]} {row[4]:.2f}", row[:4], mask)
    for index in np.flatnonzero(mistakes.missed).tolist():
        size, own = (labelled.height, labelled.width), labelled.objects[index]
        mask = masks.decode(labelled.masks[index], *size) if by_masks and labelled.masks else None
        add("missed", names[own["label"]], own["box"], mask)
    counts = {kind: sum(x["kind"] == kind for x in shapes) for kind in ("right", "wrong", "missed")}
    picture = Image.fromarray(read_labelled(labelled))
    picture.thumbnail((SIDE, SIDE))
    return {
        "file": Path(labelled.file).name,
        "address": picture_address(picture),
        "width": labelled.width,
        "height": labelled.height,
        "shapes": sorted(shapes, key=lambda shape: shape["kind"] != "right"),
        "counts": counts,
        "labels": _labels(shapes, labelled.width, labelled.height) if len(names) > 1 else [],
    }
