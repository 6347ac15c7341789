"""A split as its label files state it, and the checks that make a `Split` of it, whatever its format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from d2necks.data.dataset import OBJECT, Split
from d2necks.data.headers import Header
from d2necks.data.images import check_images
from d2necks.data.masks import Masks, Stored
from d2necks.data.problems import Place, Problems

FOR_BOXES = "use a config for boxes, such as quick/msba_atss_R_18.py"


@dataclass(frozen=True)
class Reading:
    """What every reader is asked, and where it reports."""

    masks: bool = False
    ignore_exif: bool = False
    crowds: str = ""
    problems: Problems = field(default_factory=Problems)


class Labelled(NamedTuple):
    """An object from a format that has a file for each image."""

    box: tuple[float, float, float, float]
    label: int
    place: Place
    area: float | None = None
    mask: bytes = b""


class Draft:
    """It starts by checking the images. A file of None was not found, and has been reported."""

    def __init__(self, files: Sequence[str | None], reading: Reading) -> None:
        self.reading, self.problems = reading, reading.problems
        self.files = [file or "" for file in files]
        checked = iter(check_images([file for file in files if file]))
        results = [next(checked) if file else None for file in files]
        self.bad = np.array([not isinstance(result, Header) for result in results], bool)
        """The images that are left out."""
        for result in results:
            if isinstance(result, Exception):
                self.problems.error(result.cause, result.place)
        unread = Header(1, 1, 1, False, 0)
        headers = np.array([r if isinstance(r, Header) else unread for r in results], np.int64).reshape(-1, 5)
        turned = (headers[:, 2] >= 5) & (not reading.ignore_exif)
        self.sizes = np.where(turned[:, None], headers[:, 1::-1], headers[:, :2])
        self.orientations, self.fingerprints = headers[:, 2], headers[:, 4]

    def reject(self, index: int, kind: str, place: Place, detail: str = "") -> None:
        self.bad[index] = True
        self.problems.error(kind, place, detail)

    def check_stated_sizes(self, stated: np.ndarray, place: Callable[[int], Place]) -> None:
        """(N, 2): each image's height and width in its labels, or 0 where they give none."""
        stated = np.where(stated > 0, stated, self.sizes)
        for index in np.flatnonzero((stated != self.sizes).any(1) & ~self.bad).tolist():
            (height, width), said = self.sizes[index], stated[index]
            kind = "the image's size is not the one in its labels; perhaps it was resized"
            if self.orientations[index] >= 5 and tuple(said) == (width, height):
                setting = f"data.ignore_exif={not self.reading.ignore_exif}"
                kind = f"the EXIF rotation disagrees with the labels' size. If it always does, set {setting}"
            detail = f"{self.files[index]} is {width}x{height}, not {said[1]:g}x{said[0]:g}"
            self.reject(index, kind, place(index), detail)

    def of_each(self, labelled: Sequence[Sequence[Labelled]]) -> Split:
        """Finish, given each image's objects."""
        flat = [x for objects in labelled for x in objects]
        rows = [(x.box, x.label, False, x.box[2] * x.box[3] if x.area is None else x.area) for x in flat]
        owners = np.repeat(np.arange(len(labelled)), [len(objects) for objects in labelled])
        masks = [x.mask for x in flat] if self.reading.masks else None
        ids = np.arange(1, len(labelled) + 1)
        return self.finish(ids, owners, np.array(rows, OBJECT), masks, lambda index: flat[index].place)

    def finish(
        self,
        ids: np.ndarray,
        owners: np.ndarray,
        objects: np.ndarray,
        masks: Sequence[Stored] | None,
        place: Callable[[int], Place],
    ) -> Split:
        """The images that have no error. `owners` is each object's image, or -1 to leave the object out."""

        def report(severity: str, kind: str, wrong: np.ndarray) -> None:
            self.problems.each(severity, kind, wrong, place)
            self.bad[owners[wrong]] |= severity == "error"

        live = (owners >= 0) & ~self.bad[owners]
        near, sides, limits = objects["box"][:, :2], objects["box"][:, 2:], self.sizes[owners][:, ::-1]
        report("error", "the box is not four finite numbers", live & ~np.isfinite(objects["box"]).all(1))
        report("error", "the box has a negative width or height", live & (sides < 0).any(1))
        live &= ~self.bad[owners]
        tiny = (sides < 1).any(1)
        outside = ((near >= limits) | (near + sides <= 0)).any(1) & ~tiny
        over = ((near < -1) | (near + sides > limits + 1)).any(1) & ~outside & ~tiny
        report("warning", "the box is under a pixel wide or high, so it is not trained on", live & tiny)
        report("warning", "the box is outside its image, so it is not trained on", live & outside)
        report("warning", "the box leaves its image, so it is clipped in training", live & over)
        report("warning", "the same box is listed twice", live & _repeats(owners, objects))
        if not self.reading.ignore_exif:
            kind = "the image is turned by its EXIF tag. If its labels are not, set data.ignore_exif=True"
            self.problems.each(
                "warning", kind, (self.orientations > 1) & ~self.bad, lambda i: Place(self.files[i])
            )

        order = np.flatnonzero(live)[np.argsort(owners[live], kind="stable")]
        counts = np.bincount(owners[order], minlength=len(self.files))[~self.bad]
        return Split(
            np.array(self.files, dtype=str)[~self.bad],
            ids[~self.bad],
            self.sizes[~self.bad],
            np.concatenate([[0], counts.cumsum()]),
            objects[order],
            None if masks is None else Masks.of([masks[index] for index in order.tolist()]),
            self.fingerprints[~self.bad],
            self.reading.ignore_exif,
        )


def _repeats(owners: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Which objects equal an earlier one. Sorting one mixture of their numbers puts equal ones together."""
    rows = np.column_stack([owners, objects["label"], objects["box"]])
    order = np.argsort(
        np.nan_to_num(rows, posinf=0, neginf=0) @ np.sqrt([1e12, 2, 3, 5, 7, 11]), kind="stable"
    )
    repeated = np.zeros(len(rows), bool)
    repeated[order[1:]] = (np.diff(rows[order], axis=0) == 0).all(1)
    return repeated
