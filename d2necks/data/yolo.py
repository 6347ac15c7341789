"""The YOLO format: a `data.yaml`, and for each image a text file of boxes."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from d2necks.data.dataset import OBJECT, Dataset, LabelledImage, Split
from d2necks.data.files import class_name, read_text, tails
from d2necks.data.images import list_images, read_sizes
from d2necks.errors import UserError

# Tools round coordinates, and let a box run a little over the edge. A value beyond this is in pixels.
_SLACK = 0.5


def read_yolo(file: Path, val_only: bool = False) -> Dataset:
    """With `val_only`, the train split is read only if there is no other."""
    try:
        # Every value stays text, so that a class called "no" or "007" keeps its name.
        description = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {error}") from error
    entries = description if isinstance(description, dict) else {}
    val_keys = ("val", "valid", "validation", *(["test"] if val_only else []))
    val_key = next((key for key in val_keys if entries.get(key) not in _NOTHING), None)
    needs_train = not (val_only and val_key)
    if needs_train and not entries.get("train"):
        raise UserError(f"{file} has no 'train' entry, which names the folder of training images.")
    classes = _classes(file, entries)
    train = _images(file, entries, "train") if needs_train else []
    val = _images(file, entries, val_key) if val_key else []
    # A missing "valid/images" can be followed to "images". Writing one entry twice is a choice.
    if val and set(val) <= set(train) and entries.get(val_key) != entries["train"]:
        raise UserError(
            f"{file}: '{val_key}' ({entries[val_key]}) leads only to training images, in {val[0].parent}. "
            "Correct it, or remove it to have images held out."
        )
    train_split, val_split = (_read_split(images, len(classes)) for images in (train, val))
    return Dataset("YOLO", classes, list(range(len(classes))), train_split, val_split)


_NOTHING = (None, "", "null", "~")


def _classes(file: Path, description: dict[str, Any]) -> list[str]:
    names = description.get("names")
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not names or not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise UserError(f"{file}: 'names' must list the classes, or number them from 0 with no gaps.")
    if description.get("nc", str(len(names))) != str(len(names)):
        raise UserError(f"{file} has nc: {description['nc']}, but {len(names)} names. Make them agree.")
    return [class_name(name) for name in names]


def _locate(written: str, bases: list[Path], source: Path) -> Path:
    for tail in tails(written):
        # Roboflow writes "../train/images" for a folder that is beside data.yaml, so look there first.
        for candidate in (tail.removeprefix("../"), tail):
            for base in bases:
                if (base / candidate).exists():
                    return base / candidate
    raise UserError(f"{source} names {written}, which is neither there nor under {bases[-1]}.")


def _images(file: Path, description: dict[str, Any], key: str) -> list[Path]:
    """The entry is a folder, a text file that lists images, or a list of either."""
    bases = [file.parent / str(description.get("path", "")), file.parent]
    entries = description[key]
    images = []
    for entry in entries if isinstance(entries, list) else [entries]:
        path = _locate(str(entry), bases, file)
        if path.is_dir():
            images += list_images(path)
        else:
            lines = filter(None, map(str.strip, read_text(path).splitlines()))
            images += [_locate(line, [path.parent, *bases], path) for line in lines]
    if not images:
        raise UserError(f"{file}: there are no images in its '{key}' entry, {entries}.")
    return images


def _label_file(image: Path) -> Path | None:
    """Under `labels` in place of the last `images` folder, or else beside the image."""
    parts = image.with_suffix(".txt").parts
    last = max((i for i, part in enumerate(parts) if part.lower() == "images"), default=None)
    folders = [] if last is None else ["labels", "Labels"]
    places = [Path(*parts[:last], folder, *parts[(last or 0) + 1 :]) for folder in folders] + [Path(*parts)]
    return next((f for place in places for f in (place, place.with_suffix(".TXT")) if f.is_file()), None)


def _read_split(images: list[Path], num_classes: int) -> Split:
    labels = [_label_file(image) for image in images]
    if images and not any(labels):
        raise UserError(
            f"no image in {images[0].parent} has a label file. "
            "For images/x.jpg it is labels/x.txt, or x.txt beside the image."
        )
    return Split.of(
        [
            LabelledImage(str(image), index, *size, read_labels(label, size, num_classes))
            for index, (image, label, size) in enumerate(
                zip(images, labels, read_sizes(images), strict=True), 1
            )
        ]
    )


def read_labels(file: Path | None, size: tuple[int, int], num_classes: int) -> np.ndarray:
    """The objects of an image of this height and width. With no file, it is a background image."""
    objects = []
    for number, line in enumerate(read_text(file).splitlines() if file else [], 1):
        if not line.strip():
            continue
        try:
            label, x, y, w, h = map(float, line.split())
        except ValueError:
            raise UserError(
                f"{file}, line {number}: expected 'class x y width height', but found {line.strip()[:60]!r}."
            ) from None
        if not (label.is_integer() and 0 <= label < num_classes):
            raise UserError(f"{file}, line {number}: class {label:g} is not one of 0 to {num_classes - 1}.")
        if not all(-_SLACK <= value <= 1 + _SLACK for value in (x, y, w, h)) or w < 0 or h < 0:
            raise UserError(
                f"{file}, line {number}: a box must be in shares of the image's size, from 0 to 1."
            )
        height, width = size
        box = ((x - w / 2) * width, (y - h / 2) * height, w * width, h * height)
        objects.append((box, int(label), False, box[2] * box[3]))
    return np.array(objects, dtype=OBJECT)
