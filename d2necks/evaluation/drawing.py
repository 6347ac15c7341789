"""Drawing detections on an image."""

import colorsys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import distribution
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.structures import Instances
from PIL import Image, ImageDraw, ImageFont

from d2necks.evaluation.pasting import regions


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own font has no Greek or Cyrillic. Matplotlib's is found without the slow import."""
    file = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(file), size)


def _colour(label: int) -> tuple[int, ...]:
    """Hues a golden angle apart, so that any few classes differ."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.12 + 0.382 * label) % 1, 0.65, 1))


def _tint(label: int) -> tuple[float, ...]:
    return (*(0.45 * part for part in _colour(label)), 0)


def draw(image: np.ndarray, found: Instances, class_names: Sequence[str]) -> Image.Image:
    """An RGB image (H, W, 3) with each box and class, and any score and mask. `found` is best first."""
    if found.has("box_masks") or found.has("pred_masks"):
        image, worst_first = image.copy(), found[torch.arange(len(found)).flip(0)]
        masks: Iterable[tuple[Any, np.ndarray]] = (
            regions(worst_first)
            if found.has("box_masks")
            else ((..., x.numpy()) for x in worst_first.pred_masks)
        )
        for (region, mask), label in zip(masks, worst_first.pred_classes.tolist(), strict=True):
            part = image[region]
            cv2.copyTo(
                cv2.add(cv2.convertScaleAbs(part, alpha=0.55), _tint(label)), mask.view(np.uint8), part
            )
    picture = Image.fromarray(image)
    pen = ImageDraw.Draw(picture)
    size = max(10, round(max(picture.size) / 60))
    scores = (
        [f" {score:.2f}" for score in found.scores.tolist()] if found.has("scores") else [""] * len(found)
    )
    rows = zip(found.pred_boxes.tensor.tolist(), scores, found.pred_classes.tolist(), strict=True)
    for box, score, label in reversed(list(rows)):
        text = class_names[label] + score
        width, height = pen.textlength(text, font(size)) + 2, 1.2 * size
        left, top = max(0, min(box[0], picture.width - width)), max(0, box[1] - height)
        pen.rectangle(box, outline=_colour(label), width=max(2, size // 8))
        pen.rectangle((left, top, left + width, top + height), fill=_colour(label))
        pen.text((left + 1, top), text, "black", font(size))
    return picture
