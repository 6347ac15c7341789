"""Objects' masks. Each is kept as the JSON of a COCO `segmentation`: polygons, or a run-length encoding."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import msgspec
import numpy as np
from hotcoco import mask as rle

Encoded = dict[str, Any]
"""COCO's compressed run-length encoding: "size" and "counts"."""


@dataclass(frozen=True)
class Masks:
    """Many masks in two arrays, which forked loader workers share without copying."""

    text: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, masks: Sequence[bytes]) -> Self:
        return cls(np.frombuffer(b"".join(masks), np.uint8), np.cumsum([0, *map(len, masks)]))

    def between(self, start: int, stop: int) -> list[bytes]:
        starts = self.starts[start : stop + 1].tolist()
        return [self.text[a:b].tobytes() for a, b in pairwise(starts)]

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.between(0, len(self)))

    def subset(self, keep: np.ndarray) -> Self:
        lengths = np.diff(self.starts)
        return type(self)(self.text[np.repeat(keep, lengths)], np.concatenate([[0], lengths[keep].cumsum()]))


def store(segmentation: Any, height: int, width: int) -> bytes:
    """Check a COCO `segmentation`. Raises ValueError with the end of a sentence about its annotation."""
    if isinstance(segmentation, dict):
        if segmentation.get("size") != [height, width]:
            raise ValueError(
                f"has a mask of size {segmentation.get('size')}, not its image's {[height, width]}"
            )
        counts = segmentation["counts"]
        if not _fills(counts, height, width):
            raise ValueError("has a mask whose runs do not add up to its image")
        return msgspec.json.encode({"size": [height, width], "counts": counts})
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    reach = max(height, width)
    if not all(
        len(p) % 2 == 0 and -reach <= min(p, default=0) <= max(p, default=0) <= 2 * reach for p in polygons
    ):
        raise ValueError("has a polygon that is not pairs of x and y near its image")
    # One of fewer than three points covers nothing.
    return msgspec.json.encode([polygon for polygon in polygons if len(polygon) >= 6])


def _fills(counts: str | list[int], height: int, width: int) -> bool:
    if isinstance(counts, list):
        return min(counts, default=0) >= 0 and sum(counts) == height * width
    with suppress(ValueError):
        return bool(rle.rle_from_string(counts, height, width))
    return False


def run_lengths(stored: bytes, height: int, width: int) -> Encoded:
    segmentation = msgspec.json.decode(stored) or {"size": [height, width], "counts": [height * width]}
    if isinstance(segmentation, list):
        return rle.merge([rle.fr_poly(polygon, height, width) for polygon in segmentation])
    if isinstance(segmentation["counts"], list):
        return rle.fr_py_objects(segmentation, height, width)
    return segmentation


def decode(stored: bytes, height: int, width: int) -> np.ndarray:
    """(H, W) of 0 and 1, in uint8."""
    return rle.decode(run_lengths(stored, height, width))


def encode(mask: np.ndarray) -> Encoded:
    """(H, W) of bool -> an encoding that JSON can hold."""
    encoded = rle.encode(mask)
    return {"size": list(encoded["size"]), "counts": encoded["counts"].decode()}


def area(stored: bytes, height: int, width: int) -> int:
    return int(rle.area(run_lengths(stored, height, width)))
