"""A drawn data set of shapes at several sizes, for the demo and the tests."""

from pathlib import Path

import cv2
import numpy as np
import yaml

CLASSES = ("circle", "square", "triangle")


def _outline(label: int, turn: float) -> np.ndarray:
    """Points (P, 2) on the unit circle."""
    corners = (48, 4, 3)[label]
    angles = turn + 2 * np.pi * np.arange(corners) / corners
    return np.stack([np.cos(angles), np.sin(angles)], 1)


def draw_shapes(random: np.random.Generator, size: int) -> tuple[np.ndarray, list[str]]:
    """A square image, and its YOLO labels. Colour says nothing about the class."""
    mottle = random.uniform(0, 110, (4, 4, 3)).astype(np.float32)
    noise = random.normal(0, 8, (size, size, 3))
    image = (
        (cv2.resize(mottle, (size, size), interpolation=cv2.INTER_CUBIC) + noise)
        .clip(0, 255)
        .astype(np.uint8)
    )
    placed: list[tuple[np.ndarray, float]] = []
    lines = []
    for radius in np.sort(size * np.exp(random.uniform(np.log(0.06), np.log(0.33), 7)))[::-1]:
        centre = random.uniform(radius, size - radius, 2)
        if any(np.linalg.norm(centre - other) < radius + reach for other, reach in placed):
            continue
        placed.append((centre, radius))
        label = int(random.integers(len(CLASSES)))
        points = centre + radius * _outline(label, random.uniform(0, 2 * np.pi))
        colour = random.permutation([255, *random.integers(40, 256, 2)]).tolist()
        # OpenCV puts a pixel's centre at whole coordinates, here in sixteenths.
        cv2.fillPoly(image, [np.round(16 * (points - 0.5)).astype(np.int32)], colour, cv2.LINE_AA, shift=4)
        low, high = points.min(0) / size, points.max(0) / size
        lines.append(
            " ".join([str(label), *(f"{value:.5f}" for value in (*(low + high) / 2, *(high - low)))])
        )
    return image, lines


def write_shapes(root: Path, train: int, val: int, size: int) -> None:
    """A YOLO folder. It is the same each time, and no val image is in train."""
    for seed, (split, count) in enumerate({"train": train, "val": val}.items()):
        random = np.random.default_rng(seed)
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image, lines = draw_shapes(random, size)
            cv2.imencode(".jpg", image)[1].tofile(root / "images" / split / f"{split}_{index:04d}.jpg")
            (root / "labels" / split / f"{split}_{index:04d}.txt").write_text("\n".join(lines) + "\n")
    description = {"train": "images/train", "val": "images/val", "names": list(CLASSES)}
    (root / "data.yaml").write_text(yaml.safe_dump(description))
