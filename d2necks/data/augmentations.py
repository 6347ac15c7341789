"""Detectron2 augmentations that resample with OpenCV's bilinear filter, as MMDetection does."""

import cv2
import numpy as np
from detectron2.data import transforms as T


class _Scale(T.Transform):
    def __init__(self, size: tuple[int, int], new_size: tuple[int, int]) -> None:
        self.size, self.new_size = size, new_size

    def apply_image(self, image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, self.new_size[::-1], interpolation=cv2.INTER_LINEAR)

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return coords * np.divide(self.new_size, self.size)[::-1]


def _scale_by(image: np.ndarray, factor: float) -> _Scale:
    height, width = image.shape[:2]
    return _Scale((height, width), (max(1, int(height * factor + 0.5)), max(1, int(width * factor + 0.5))))


class Resize(T.Augmentation):
    """To the largest size whose shorter side is at most `short` and whose longer is at most `long`."""

    def __init__(self, short: int, long: int) -> None:
        self.short, self.long = short, long

    def get_transform(self, image: np.ndarray) -> T.Transform:
        return _scale_by(image, min(self.short / min(image.shape[:2]), self.long / max(image.shape[:2])))


class RandomZoom(T.Augmentation):
    """Resize the longer side to `long`, times a factor drawn log-uniformly from `low` to `high`."""

    def __init__(self, long: int, low: float, high: float) -> None:
        self.long, self.low, self.high = long, low, high

    def get_transform(self, image: np.ndarray) -> T.Transform:
        zoom = np.exp(np.random.uniform(np.log(self.low), np.log(self.high)))
        return _scale_by(image, zoom * self.long / max(image.shape[:2]))


class RandomWindow(T.Augmentation):
    """Crop to at most `size` on each side, at a random place."""

    def __init__(self, size: int) -> None:
        self.size = size

    def get_transform(self, image: np.ndarray) -> T.Transform:
        height, width = (min(side, self.size) for side in image.shape[:2])
        top = np.random.randint(image.shape[0] - height + 1)
        left = np.random.randint(image.shape[1] - width + 1)
        return T.CropTransform(left, top, width, height)
