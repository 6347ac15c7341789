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


class _Runs(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


_SEGMENTATION = msgspec.json.Decoder(_Runs | list[list[float] | float] | None, strict=False)


def store(written: bytes | msgspec.Raw, height: int, width: int) -> bytes | None:
    """Check the JSON of a `segmentation`. None if it is empty. Raises ValueError with the kind of problem."""
    try:
        segmentation = _SEGMENTATION.decode(written)
    except msgspec.DecodeError as error:
        raise ValueError("the segmentation is neither polygons nor a run-length encoding") from error
    if isinstance(segmentation, _Runs):
        if segmentation.size != (height, width):
            raise ValueError("the mask's size is not its image's [height, width]")
        if not _fills(segmentation.counts, height, width):
            raise ValueError("the mask's runs do not add up to its image")
        return msgspec.json.encode(segmentation)
    if not segmentation or segmentation == [[]]:
        return None
    # One tool writes a single polygon with no list round it.
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    reach = max(height, width)
    try:
        near = all(not p or (len(p) % 2 == 0 and -reach <= min(p) and max(p) <= 2 * reach) for p in polygons)
    except TypeError:
        near = False
    if not near:
        raise ValueError("the polygon is not pairs of x and y near its image")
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


def box(stored: bytes, height: int, width: int) -> tuple[float, float, float, float]:
    """x, y, width and height: round the polygons' points, or else round the pixels."""
    segmentation = msgspec.json.decode(stored)
    if segmentation and isinstance(segmentation, list):
        points = np.concatenate(segmentation).reshape(-1, 2)
        x, y, w, h = *points.min(0), *np.ptp(points, axis=0)
    else:
        x, y, w, h = rle.to_bbox(run_lengths(stored, height, width))
    return float(x), float(y), float(w), float(h)
