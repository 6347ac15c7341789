"""The YOLO format: for each image, a text file with a box or a polygon on each line."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from d2necks.data import masks
from d2necks.data.dataset import Dataset, Split
from d2necks.data.draft import FOR_BOXES, Draft, Labelled, Reading
from d2necks.data.files import Disk, fold, list_files, read_lines
from d2necks.data.images import list_images, was_drawn
from d2necks.data.problems import FileError, Place
from d2necks.errors import UserError

CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
# Tools round coordinates, and let a box run a little over the edge. A value beyond this is in pixels.
_SLACK = 0.5


@dataclass(frozen=True)
class YoloSource:
    """A split's images. `folders`, if given, are those of the images and of their labels."""

    images: Sequence[Path]
    folders: tuple[Path, Path] | None = None


def read_yolo(
    train: YoloSource, val: YoloSource, classes: list[str], reading: Reading, keypoints: bool = False
) -> Dataset:
    """With `keypoints`, the numbers after a line's box are not a polygon, and are not read."""
    train_split, val_split = (
        _read_split(source, len(classes), reading, keypoints) for source in (train, val)
    )
    return Dataset("YOLO", classes, list(range(len(classes))), train_split, val_split)


def _label_file(image: Path, source: YoloSource, disk: Disk) -> Path | None:
    """Under `labels` in place of the last `images` folder, or else beside the image."""
    parts = image.with_suffix(".txt").parts
    last = max((i for i, part in enumerate(parts) if part.lower() == "images"), default=None)
    places = [(image.parent, parts[-1])]
    if source.folders:
        places = [(source.folders[1], Path(*parts).relative_to(source.folders[0]).as_posix())]
    elif last is not None:
        places.insert(0, (Path(*parts[:last]), "/".join(["labels", *parts[last + 1 :]])))
    return next((Path(found) for place in places if (found := disk.find(*place))), None)


def _read_split(source: YoloSource, num_classes: int, reading: Reading, keypoints: bool) -> Split:
    disk, images = Disk(), list(dict.fromkeys(source.images))
    labels = [_label_file(image, source, disk) for image in images]
    pairs = [
        (image, label) for image, label in zip(images, labels, strict=True) if label or not was_drawn(image)
    ]
    images, labels = [image for image, _ in pairs], [label for _, label in pairs]
    if images and not any(labels):
        raise UserError(
            f"no image in {images[0].parent} has a label file. For images/x.jpg it is labels/x.txt, or x.txt "
            "beside the image. Name any other folder with data.train_labels and data.val_labels."
        )
    draft = Draft(list(map(str, images)), reading)
    _check_pairs(images, labels, draft)
    labelled: list[list[Labelled]] = [[] for _ in images]
    for index, label in enumerate(labels):
        try:
            lines = read_lines(label) if label else []
        except FileError as error:
            lines = []
            draft.reject(index, error.cause, error.place)
        for number, line in lines:
            place, size = Place(str(label), number), draft.sizes[index].tolist()
            try:
                words = line.split()[: 5 if keypoints else None]
                labelled[index].append(_object(words, size, num_classes, reading.masks, place))
            except ValueError as error:
                draft.reject(index, str(error), place, line[:60])
    return draft.of_each(labelled)


def _check_pairs(images: list[Path], labels: list[Path | None], draft: Draft) -> None:
    first: dict[Path, Path] = {}
    for image, label in zip(images, labels, strict=True):
        if label is None:
            draft.problems.warning("the image has no label file, so it is background", Place(image))
        elif first.setdefault(label, image) != image:
            draft.problems.warning(
                "two images share this label file", Place(label), f"{first[label].name}, {image.name}"
            )
    # A folder that a list of images draws on may hold other splits' labels too, beside their images.
    for folder, beside in {label.parent: image.parent for label, image in first.items()}.items():
        stems = {fold(file.stem) for file in list_images(beside)}
        for file in list_files(folder, {".txt"}):
            spare = file.parent == folder and file not in first and fold(file.stem) not in stems
            if spare and file.name.lower() not in CLASS_FILES and folder != beside:
                draft.problems.warning("the label file has no image", Place(file))


def _object(words: list[str], size: list[int], num_classes: int, with_mask: bool, place: Place) -> Labelled:
    """Raises ValueError with the kind of problem."""
    try:
        label, *values = map(float, words)
    except ValueError:
        values = []
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise ValueError("expected 'class x y width height', or a class and a polygon's x y pairs")
    if not (math.isfinite(label) and label.is_integer() and 0 <= label < num_classes):
        raise ValueError(f"the class is not one of 0 to {num_classes - 1}")
    if not all(-_SLACK <= value <= 1 + _SLACK for value in values):
        raise ValueError("the numbers must be shares of the image's size, from 0 to 1")
    height, width = size
    if len(values) == 4:
        if with_mask:
            raise ValueError(f"it is a box, and the model learns masks. Draw a polygon, or {FOR_BOXES}")
        x, y, w, h = values
        return Labelled(((x - w / 2) * width, (y - h / 2) * height, w * width, h * height), int(label), place)
    polygon = msgspec.json.encode([(np.reshape(values, (-1, 2)) * (width, height)).ravel().tolist()])
    return Labelled(masks.box(polygon, *size), int(label), place, masks.area(polygon, *size) or None, polygon)
