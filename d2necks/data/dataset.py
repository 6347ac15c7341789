"""The in-memory data set that every reader produces."""

import hashlib
import os
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import NamedTuple, Self

import numpy as np

from d2necks.data.masks import Masks
from d2necks.data.problems import Problems
from d2necks.errors import UserError

OBJECT = np.dtype([("box", np.float64, 4), ("label", np.int64), ("crowd", np.bool_), ("area", np.float64)])
"""`box` is x, y, width, height in pixels. `label` indexes the data set's classes."""

HELD_OUT_SHARE = 0.2


class LabelledImage(NamedTuple):
    file: str
    id: int
    height: int
    width: int
    objects: np.ndarray
    masks: list[bytes] | None = None
    """One for each object, if masks were read."""
    ignore_exif: bool = False


@dataclass(frozen=True)
class Split:
    """Images and their objects, in a few flat arrays, which forked loader workers share without copying."""

    files: np.ndarray
    ids: np.ndarray
    sizes: np.ndarray
    """(N, 2): height and width."""
    starts: np.ndarray
    """(N + 1,): image `i` has `objects[starts[i] : starts[i + 1]]`."""
    objects: np.ndarray
    masks: Masks | None = None
    fingerprints: np.ndarray | None = None
    """(N,): equal for equal files."""
    ignore_exif: bool = False

    @classmethod
    def of(cls, images: Sequence[LabelledImage]) -> Self:
        masked = any(image.masks is not None for image in images)
        return cls(
            files=np.array([image.file for image in images], dtype=str),
            ids=np.array([image.id for image in images], dtype=np.int64),
            sizes=np.array([(image.height, image.width) for image in images], dtype=np.int64).reshape(-1, 2),
            starts=np.cumsum([0, *(len(image.objects) for image in images)]),
            objects=np.concatenate([np.empty(0, OBJECT), *(image.objects for image in images)], dtype=OBJECT),
            masks=Masks.of([mask for image in images for mask in image.masks or ()]) if masked else None,
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> LabelledImage:
        height, width = self.sizes[index].tolist()
        start, stop = self.starts[index : index + 2]
        masks = None if self.masks is None else self.masks.between(start, stop)
        return LabelledImage(
            str(self.files[index]),
            int(self.ids[index]),
            height,
            width,
            self.objects[start:stop],
            masks,
            self.ignore_exif,
        )

    @property
    def counts(self) -> np.ndarray:
        """The number of objects in each image."""
        return np.diff(self.starts)

    @property
    def owners(self) -> np.ndarray:
        """The index of each object's image."""
        return np.repeat(np.arange(len(self)), self.counts)

    def sample(self, count: int) -> list[LabelledImage]:
        """Up to `count` images from all over the split, and the same ones each time."""
        return [self[index] for index in np.random.default_rng(0).permutation(len(self))[:count].tolist()]

    def name_hashes(self) -> np.ndarray:
        return np.array(
            [zlib.crc32(os.fsencode(file.rpartition(os.sep)[2])) for file in self.files.tolist()], np.int64
        )

    def marks(self) -> list[int]:
        """A number for each image, from its name and its content, that follows it to any folder."""
        return (self.name_hashes() ^ (0 if self.fingerprints is None else self.fingerprints)).tolist()

    def subset(self, keep: np.ndarray) -> Self:
        """The images where `keep` (N,) is true."""
        starts = np.concatenate([[0], self.counts[keep].cumsum()])
        owned = keep[self.owners]
        masks = None if self.masks is None else self.masks.subset(owned)
        prints = None if self.fingerprints is None else self.fingerprints[keep]
        return type(self)(
            self.files[keep],
            self.ids[keep],
            self.sizes[keep],
            starts,
            self.objects[owned],
            masks,
            prints,
            self.ignore_exif,
        )


def trainable(objects: np.ndarray) -> np.ndarray:
    """Which objects are trained on: not crowds, and at least a pixel on each side."""
    return ~objects["crowd"] & (objects["box"][:, 2:] >= 1).all(1) & (objects["area"] > 0)


@dataclass(frozen=True)
class Dataset:
    """A train and a val split with one list of classes. A split that was not read is empty."""

    format: str
    classes: list[str]
    category_ids: list[int]
    """Each class's id in the label files."""
    train: Split
    val: Split
    held_out: bool = False
    """The folder has no val split, so `val` was taken from its images."""
    problems: Problems = field(default_factory=Problems)

    @property
    def distinct_names(self) -> list[str]:
        """A name that several classes have is followed by each one's index."""
        counts = Counter(self.classes)
        return [name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(self.classes)]

    def hold_out(self, marks: Sequence[int] = ()) -> Self:
        """Make `val` of some of `train`, chosen by file name so that it is the same each time.

        `marks` are those of the images that a run held out. They stay the ones, whatever others come or go.
        """
        train = self.train
        if len(train) < 2:
            raise UserError(f"the data has no val split, and too few images ({len(train)}) to hold one out.")
        held = np.isin(train.marks(), marks) if marks else np.zeros(len(train), bool)
        if not held.any():
            held[
                np.argsort(train.name_hashes(), kind="stable")[: max(1, round(HELD_OUT_SHARE * len(train)))]
            ] = True
        return replace(self, train=train.subset(~held), val=train.subset(held), held_out=True)

    def in_both(self) -> np.ndarray:
        """(N, 2): the indices in `train` and in `val` of the files that are in both."""
        return np.stack(np.intersect1d(self.train.files, self.val.files, return_indices=True)[1:], 1)

    def digest(self, of_val: bool = False) -> str:
        """Of the classes and a split's file names, sizes and labels, but not of its place."""
        split = self.val if of_val else self.train
        names = [self.classes, [PurePath(file).name for file in split.files.tolist()]]
        arrays = [
            split.sizes,
            split.starts,
            split.objects,
            *([] if split.masks is None else [split.masks.text]),
        ]
        return hashlib.sha256(ascii(names).encode() + b"".join(a.tobytes() for a in arrays)).hexdigest()
