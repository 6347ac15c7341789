"""Detectron2 augmentations that resample with OpenCV's bilinear filter, as MMDetection does."""

from collections.abc import Sequence

import cv2
import numpy as np
from detectron2.data import transforms as T

from d2necks.errors import UserError


class _Scale(T.Transform):
    def __init__(self, size: tuple[int, int], new_size: tuple[int, int]) -> None:
        self.size, self.new_size = size, new_size

    def apply_image(self, image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, self.new_size[::-1], interpolation=cv2.INTER_LINEAR)

    def apply_segmentation(self, labels: np.ndarray) -> np.ndarray:
        return cv2.resize(labels, self.new_size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return coords * np.divide(self.new_size, self.size)[::-1]


def _scale_by(shape: Sequence[int], factor: float) -> _Scale:
    height, width = shape[:2]
    return _Scale((height, width), (max(1, int(height * factor + 0.5)), max(1, int(width * factor + 0.5))))


def first_shrink(augmentations: Sequence[object], size: tuple[int, int]) -> _Scale | None:
    """For a photo at least four times as large as the first augmentation can make it: to twice that size."""
    first = augmentations[0] if augmentations else None
    factor = 2 * first.largest_factor(size) if isinstance(first, Resize | RandomZoom) else 1
    return _scale_by(size, factor) if factor <= 0.5 else None


class Resize(T.Augmentation):
    """To the largest size whose shorter side is at most `short` and whose longer is at most `long`.

    With `min_short`, each image draws its limit from there up to `short`, in steps of `step`.
    """

    def __init__(self, short: int, long: int, min_short: int = 0, step: int = 1) -> None:
        if not (0 <= min_short <= short and min(short, long, step) > 0):
            raise UserError(
                f"Resize needs sizes above 0, and min_short ({min_short}) at most short ({short})."
            )
        self.short, self.long, self.min_short, self.step = short, long, min_short, step

    def largest_factor(self, size: tuple[int, int]) -> float:
        return min(self.short / min(size), self.long / max(size))

    def get_transform(self, image: np.ndarray) -> T.Transform:
        choices = range(self.min_short, self.short + 1, self.step)
        short = choices[np.random.randint(len(choices))] if self.min_short else self.short
        return _scale_by(image.shape, min(short / min(image.shape[:2]), self.long / max(image.shape[:2])))


class RandomZoom(T.Augmentation):
    """Resize the longer side to `long`, times a factor drawn log-uniformly from `low` to `high`."""

    def __init__(self, long: int, low: float, high: float) -> None:
        self.long, self.low, self.high = long, low, high

    def largest_factor(self, size: tuple[int, int]) -> float:
        return max(self.low, self.high) * self.long / max(size)

    def get_transform(self, image: np.ndarray) -> T.Transform:
        zoom = np.exp(np.random.uniform(np.log(self.low), np.log(self.high)))
        return _scale_by(image.shape, zoom * self.long / max(image.shape[:2]))


class RandomWindow(T.Augmentation):
    """Crop to at most `size` a side: round a random object with the chance `focus`, or else anywhere."""

    def __init__(self, size: int, focus: float = 0.0) -> None:
        self.size, self.focus = size, focus

    def get_transform(self, image: np.ndarray, boxes: np.ndarray) -> T.Transform:
        whole = np.array(image.shape[1::-1])
        window = whole.clip(max=self.size)
        ends = np.array([(0, 0), whole - window])
        if len(boxes) and np.random.rand() < self.focus:
            # Between these corners, the window holds the object or lies within it.
            near, far = boxes[np.random.randint(len(boxes))].reshape(2, 2)
            ends = np.sort([near, far - window], 0).clip(*ends).round().astype(int)
        return T.CropTransform(*np.random.randint(ends[0], ends[1] + 1).tolist(), *window.tolist())
