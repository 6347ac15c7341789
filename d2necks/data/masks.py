"""Objects' masks. Each is kept as the JSON of a COCO `segmentation`: polygons, or a run-length encoding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from hotcoco import mask as rle

Stored = bytes | msgspec.Raw
Encoded = dict[str, Any]
"""COCO's compressed run-length encoding: "size" and "counts"."""


@dataclass(frozen=True)
class Masks:
    """Many masks in two arrays, which forked loader workers share without copying."""

    text: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, masks: Sequence[Stored]) -> Self:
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


_STORED = msgspec.json.Decoder(list[list[float]] | Encoded, strict=False)
_NOT_POLYGONS = "the segmentation is neither polygons of x and y near its image, nor a run-length encoding"


@cache
def _decoder(reach: int) -> Callable[[Stored], Any]:
    """The parser checks the coordinates' range, several times faster than Python would."""
    coordinate: Any = Annotated[float, msgspec.Meta(ge=-reach, le=2 * reach)]
    return msgspec.json.Decoder(_Runs | list[list[coordinate] | coordinate] | None, strict=False).decode


def store(written: Stored, height: int, width: int) -> Stored | None:
    """Check the JSON of a `segmentation`. None if it is empty. Raises ValueError with the kind of problem."""
    try:
        segmentation = _decoder(1 << max(height, width).bit_length())(written)
    except msgspec.DecodeError as error:
        raise ValueError(_NOT_POLYGONS) from error
    if type(segmentation) is _Runs:
        if segmentation.size != (height, width):
            raise ValueError("the mask's size is not its image's [height, width]")
        if not _fills(segmentation.counts, height, width):
            raise ValueError("the mask's runs do not add up to its image")
        return msgspec.json.encode(segmentation)
    if not segmentation or segmentation == [[]]:
        return None
    # One tool writes a single polygon with no list round it.
    polygons = segmentation if type(segmentation[0]) is list else [segmentation]
    if polygons is not segmentation and list in map(type, segmentation):
        raise ValueError(_NOT_POLYGONS)
    for polygon in polygons:
        if type(polygon) is not list or len(polygon) % 2:
            raise ValueError(_NOT_POLYGONS)
    return written if polygons is segmentation else msgspec.json.encode(polygons)


def _parse(stored: Stored) -> Any:
    """A polygon of fewer than three points covers nothing, and is left out."""
    segmentation = _STORED.decode(stored)
    return [p for p in segmentation if len(p) >= 6] if isinstance(segmentation, list) else segmentation


def _fills(counts: str | list[int], height: int, width: int) -> bool:
    if isinstance(counts, list):
        return min(counts, default=0) >= 0 and sum(counts) == height * width
    with suppress(ValueError):
        return bool(rle.rle_from_string(counts, height, width))
    return False


def run_lengths(stored: Stored, height: int, width: int) -> Encoded:
    segmentation = _parse(stored) or {"size": [height, width], "counts": [height * width]}
    if isinstance(segmentation, list):
        return rle.merge([rle.fr_poly(polygon, height, width) for polygon in segmentation])
    if isinstance(segmentation["counts"], list):
        return rle.fr_py_objects(segmentation, height, width)
    return segmentation


def decode(stored: Stored, height: int, width: int) -> np.ndarray:
    """(H, W) of 0 and 1, in uint8."""
    return rle.decode(run_lengths(stored, height, width))


def encode(mask: np.ndarray) -> Encoded:
    """(H, W) of bool -> an encoding that JSON can hold."""
    encoded = rle.encode(mask)
    return {"size": list(encoded["size"]), "counts": encoded["counts"].decode()}


def area(stored: Stored, height: int, width: int) -> int:
    return int(rle.area(run_lengths(stored, height, width)))


def box(stored: Stored, height: int, width: int) -> tuple[float, float, float, float]:
    """x, y, width and height: round the polygons' points, or else round the pixels."""
    segmentation = _parse(stored)
    if segmentation and isinstance(segmentation, list):
        points = np.concatenate(segmentation).reshape(-1, 2)
        (x, y), (w, h) = points.min(0), np.ptp(points, axis=0)
    else:
        x, y, w, h = rle.to_bbox(run_lengths(stored, height, width))
    return float(x), float(y), float(w), float(h)
