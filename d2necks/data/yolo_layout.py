"""Where a YOLO data set's classes and images are: by its `data.yaml`, or by its folders."""

from pathlib import Path
from typing import Any

import yaml

from d2necks.data.dataset import Dataset
from d2necks.data.draft import Reading
from d2necks.data.files import MIB, Disk, class_name, read_lines, read_text, tails
from d2necks.data.images import SUFFIXES, list_images
from d2necks.data.problems import FileError, Place
from d2necks.data.splitting import choose, read_lists, scoring_test
from d2necks.data.yolo import YoloSource, read_yolo
from d2necks.errors import UserError

_KEYS = (("train", "training", "default"), ("val", "valid", "validation"))
_NOTHING = (None, "", "null", "~")


def read_description(file: Path) -> dict[str, Any]:
    try:
        # Every value stays text, so that a class called "no" or "007" keeps its name.
        description = yaml.load(read_text(file, MIB).expandtabs(4), yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"it is not valid YAML: {getattr(error, 'problem', None) or error}"
        raise FileError(Place(file, mark and mark.line + 1), cause) from error
    except RecursionError as error:
        raise FileError(Place(file), "its lists are nested too deeply") from error
    return description if isinstance(description, dict) else {}


def describes_classes(file: Path) -> bool:
    try:
        return "names" in read_description(file)
    except FileError:
        return False


def classes_in(file: Path) -> list[str]:
    """From a `data.yaml`, or from a file with a name on each line."""
    if file.suffix.lower() not in (".yaml", ".yml"):
        lines = read_lines(file)
        if not lines or lines[-1][0] - lines[0][0] >= len(lines):
            raise FileError(Place(file), "it must have a class on each line, with no blank line between them")
        return [class_name(name) for _, name in lines]
    description = read_description(file)
    names, count = description.get("names"), description.get("nc")
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not names or not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise FileError(Place(file), "'names' must list the classes, or number them from 0 with no gaps")
    if isinstance(count, str) and count != str(len(names)):
        raise FileError(Place(file), f"it has nc: {count}, but {len(names)} names. Make them agree")
    return [class_name(name) for name in names]


def read_described(file: Path, classes: list[str], val_only: bool, reading: Reading) -> Dataset:
    """With `val_only`, the train split is read only if there is no other."""
    entries = {key.lower(): x for key, x in read_description(file).items() if x not in _NOTHING}
    train_key, val_key = (next((key for key in keys if key in entries), "") for keys in _KEYS)
    if val_only and not val_key and "test" in entries:
        val_key = "test"
        scoring_test([file], file.parent, reading.problems)
    elif not train_key and not val_only:
        train_key, val_key = val_key, ""  # FiftyOne calls its one split "val".
    if not (train_key or val_key):
        raise FileError(Place(file), "it has no 'train' entry, which names the folder of training images")
    classes = classes or classes_in(file)
    train = [] if val_only and val_key else _images(file, entries, train_key, reading)
    val = _images(file, entries, val_key, reading) if val_key else []
    # A missing "valid/images" can be followed to "images". Writing one entry twice is a choice.
    if val and set(val) <= set(train) and entries[val_key] != entries[train_key]:
        raise FileError(
            Place(file),
            f"'{val_key}' ({entries[val_key]}) leads only to training images, in {val[0].parent}. "
            "Correct it, or remove it to have images held out",
        )
    return read_yolo(YoloSource(train), YoloSource(val), classes, reading, keypoints="kpt_shape" in entries)


def read_by_folders(root: Path, classes: list[str], val_only: bool, reading: Reading) -> Dataset:
    """The splits are Darknet's lists, if the folder has any, or else the names of the images' folders."""
    lists = dict.fromkeys(list_images(root), read_lists(root))
    train, val = choose(root, lists, val_only, reading.problems)
    if not train and not (val_only and val):
        raise UserError(f"there are no training images in {root}.")
    return read_yolo(YoloSource(train), YoloSource(val), classes, reading)


def _locate(written: str, bases: list[Path], disk: Disk) -> Path | None:
    # Roboflow writes "../train/images" for a folder that is beside data.yaml, so look there first.
    forms = (form for tail in tails(written) for form in (tail.removeprefix("../"), tail))
    return next((Path(found) for form in forms for base in bases if (found := disk.find(base, form))), None)


def _images(file: Path, description: dict[str, Any], key: str, reading: Reading) -> list[Path]:
    """The entry is a folder, a text file that lists images, or a list of either."""
    disk, base, written = Disk(), description.get("path", ""), description[key]
    entries = written if isinstance(written, list) else [written]
    if not all(isinstance(entry, str) for entry in (base, *entries)):
        raise FileError(Place(file), f"'path' must be a path, and '{key}' a path or a list of paths")
    bases = [file.parent / base.replace("\\", "/"), file.parent]
    images = []
    for entry in entries:
        path = _locate(entry, bases, disk)
        if path is None:
            raise FileError(
                Place(file),
                f"it names {entry}, which is neither there nor under {file.parent}. "
                f"Correct '{key}', or remove it",
            )
        if path.is_dir():
            images += list_images(path)
        elif path.suffix.lower() in SUFFIXES:
            images.append(path)
        else:
            for number, line in read_lines(path):
                if image := _locate(line.strip('"'), [path.parent, *bases], disk):
                    images.append(image)
                else:
                    reading.problems.error("the image is missing", Place(path, number), line)
    if not images:
        raise FileError(Place(file), f"there are no images in its '{key}' entry, {written}")
    return images
