"""The COCO JSON format."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from d2necks.data import masks
from d2necks.data.coco_file import CocoFile
from d2necks.data.dataset import OBJECT, Dataset, Split
from d2necks.data.draft import FOR_BOXES, Draft, Reading
from d2necks.data.files import Disk, class_name, fold, tails
from d2necks.data.problems import FileError, Place
from d2necks.errors import UserError, some


@dataclass(frozen=True)
class CocoSource:
    """An annotation file, and the folders in which its images may be, likeliest first."""

    file: Path
    image_folders: list[Path]


def read_coco(
    train: CocoSource | None, val: CocoSource | None, known: Mapping[str, int], reading: Reading
) -> Dataset:
    """Classes are matched by name to the `known` ones and their ids, or else to the first file's.

    A val file that is read alone gives the classes its own ids, and may have no annotations, like test-dev.
    """
    class_ids = dict(known)
    splits = [
        _read_split(s, class_ids, reading, alone=not train) if s else Split.of([]) for s in (train, val)
    ]
    dataset = Dataset("COCO", list(class_ids), list(class_ids.values()), splits[0], splits[1])
    for i, j in dataset.in_both():
        if sorted(dataset.train[i].objects["box"].tolist()) != sorted(dataset.val[j].objects["box"].tolist()):
            raise UserError(
                f"the train and val files both lead to {dataset.val[j].file}, with different boxes. "
                "Name each one's folder with data.train_images and data.val_images."
            )
    return dataset


def _read_split(source: CocoSource, class_ids: dict[str, int], reading: Reading, alone: bool) -> Split:
    coco = CocoFile(source.file)
    if not coco.images or not (coco.labelled or alone):
        raise FileError(Place(coco.file), f"it lists no {'annotations' if coco.images else 'images'}")
    # Some tools write an id as 3 in one place and as "3" in another.
    indices = {str(image.id): index for index, image in enumerate(coco.images)}
    if len(indices) < len(coco.images):
        first = next(i for i, image in enumerate(coco.images) if indices[str(image.id)] != i)
        raise FileError(coco.image_place(first), "another image has the same id")
    owners = np.array([indices.get(str(a.image_id), -1) for a in coco.annotations], np.int64)
    reading.problems.each("error", "its image_id is not in 'images'", owners < 0, coco.annotation_place)

    draft = Draft(_find_images(coco, source.image_folders, reading), reading)
    stated = np.array([(image.height or 0, image.width or 0) for image in coco.images])
    draft.check_stated_sizes(stated, coco.image_place)
    objects = np.zeros(len(owners), OBJECT)
    objects["label"] = _labels(coco, class_ids, own_ids=alone)
    objects["crowd"] = _crowds(coco, reading)
    objects["box"] = _boxes(coco, owners, draft)
    objects["area"] = [a.area or 0 for a in coco.annotations]
    unlisted = (objects["label"] < 0) & (owners >= 0)
    reading.problems.each("error", "its category_id is not in 'categories'", unlisted, coco.annotation_place)
    draft.bad[owners[unlisted]] = True
    stored = _masks(coco, owners, objects, draft) if reading.masks else None
    objects["area"] = np.where(objects["area"] > 0, objects["area"], objects["box"][:, 2:].prod(1))
    return draft.finish(_numbers(list(indices)), owners, objects, stored, coco.annotation_place)


def _numbers(ids: list[str]) -> np.ndarray:
    """The ids, if they are all distinct whole numbers. Otherwise their places, from 1."""
    try:
        numbers = np.array(list(map(int, ids)), np.int64)
    except (ValueError, OverflowError):
        numbers = np.zeros(0, np.int64)
    return numbers if len(np.unique(numbers)) == len(ids) else np.arange(1, len(ids) + 1)


def _labels(coco: CocoFile, class_ids: dict[str, int], own_ids: bool) -> list[int]:
    """Each annotation's class, or -1. If `class_ids` is empty, this file fills it, in order of id."""
    names: dict[str, str] = {}
    for category in coco.categories:
        key, name = str(category.id), class_name(category.name)
        if names.setdefault(key, name) != name:
            raise FileError(Place(coco.file), f"category {key} is both {names[key]!r} and {name!r}")
    keys = [str(a.category_id) for a in coco.annotations]
    used, numbers = set(keys), dict(zip(names, _numbers(list(names)).tolist(), strict=True))
    # Roboflow lists a parent of all classes, and MediaPipe a background. Each has id 0, and no objects.
    parents = {class_name(c.supercategory) for c in coco.categories if str(c.id) != "0"}
    if (
        used
        and "0" in names
        and "0" not in used
        and (names["0"] in parents or fold(names["0"]).strip("_") == "background")
    ):
        del names["0"]
    chosen: dict[str, str] = {}
    for key in sorted(names, key=numbers.__getitem__):
        if chosen.get(names[key]) not in used:
            chosen[names[key]] = key
    class_ids |= {
        n: numbers[key] for n, key in chosen.items() if not class_ids or (own_ids and n in class_ids)
    }
    if unknown := sorted({names[key] for key in used & names.keys()} - class_ids.keys()):
        raise FileError(
            Place(coco.file), f"it has objects of classes that training does not have: {some(unknown)}"
        )
    positions = {name: index for index, name in enumerate(class_ids)}
    labels = {key: positions.get(name, -1) for key, name in names.items()}
    return [labels.get(key, -1) for key in keys]


def _find_images(coco: CocoFile, folders: list[Path], reading: Reading) -> list[str | None]:
    """The first image found decides the folder, so that a missing one is never taken from another split's."""
    disk, names = Disk(), [image.file_name for image in coco.images]
    places = ((folder, tail) for name in names[:100] for tail in tails(name) for folder in folders)
    folder = next(
        (str(folder) for folder, tail in places if Path(disk.find(folder, tail) or "/").is_file()), None
    )
    if folder is None:
        raise FileError(
            Place(coco.file),
            f"it lists the image {names[0]}, which is not in {some(folders, 6)}. "
            "Name the folders with data.train_images and data.val_images",
        )
    files = [disk.follow(folder, name) for name in names]
    first: dict[str, int] = {}
    for index, file in enumerate(files):
        if file is None:
            reading.problems.error(
                "the image is missing", coco.image_place(index), f"{names[index]}, in {folder}"
            )
        elif (other := first.setdefault(file, index)) != index:
            report = reading.problems.warning if names[other] == names[index] else reading.problems.error
            report("two entries lead to one image file", coco.image_place(index), file)
            if names[other] != names[index]:
                files[index] = files[other] = None
    return files


def _crowds(coco: CocoFile, reading: Reading) -> np.ndarray:
    crowds = np.array([bool(a.iscrowd) for a in coco.annotations], bool)
    # CVAT, which gives every annotation an "occluded" attribute, marks a brushed mask as a crowd.
    if crowds.any() and not reading.crowds and (crowds.mean() > 0.5 or b'"occluded"' in coco.text[-100_000:]):
        raise FileError(
            coco.annotation_place(int(crowds.argmax())),
            f"{crowds.sum()} of the {len(crowds)} annotations have iscrowd 1, as CVAT gives each brushed "
            "mask, and crowds are not trained on. If each is one object, set data.crowds=objects; "
            "if not, data.crowds=ignore",
        )
    return crowds & (reading.crowds != "objects")


def _mask(coco: CocoFile, index: int, owner: int, size: list[int], draft: Draft) -> masks.Stored | None:
    """None if there is none. If it is wrong, the image is rejected."""
    try:
        return masks.store(coco.annotations[index].segmentation, *size)
    except ValueError as error:
        draft.reject(owner, str(error), coco.annotation_place(index))
        return b"[]"


def _boxes(coco: CocoFile, owners: np.ndarray, draft: Draft) -> np.ndarray:
    """(G, 4). An annotation with only a mask gets the box round that."""
    rows = [a.bbox or () for a in coco.annotations]
    for index in [index for index, row in enumerate(rows) if len(row) != 4]:
        owner, size = owners[index], draft.sizes[owners[index]].tolist()
        mask = (
            None if rows[index] or owner < 0 or draft.bad[owner] else _mask(coco, index, owner, size, draft)
        )
        rows[index] = masks.box(mask, *size) if mask else (None,) * 4
    boxes = np.array(list(chain.from_iterable(rows)), np.float64).reshape(-1, 4)
    known = (owners >= 0) & ~draft.bad[owners] & np.isfinite(boxes).all(1)
    near, far, limits = boxes[known, :2], boxes[known, 2:], draft.sizes[owners[known], ::-1]
    if len(near) and 0 < boxes[known].max() <= 1:
        raise FileError(Place(coco.file), "every bbox is within 0 to 1, but COCO's boxes are in pixels")
    if (
        len(near) >= 5
        and ((near <= far) & (far <= limits + 1)).all()
        and (near + far > 1.1 * limits).any(1).mean() > 0.2
    ):
        raise FileError(
            Place(coco.file), "every bbox looks like two corners, but COCO's is [x, y, width, height]"
        )
    return boxes


def _masks(coco: CocoFile, owners: np.ndarray, objects: np.ndarray, draft: Draft) -> list[masks.Stored]:
    """An object whose area is not stated gets its mask's."""
    live = (owners >= 0) & ~draft.bad[owners]
    sizes, images = draft.sizes.tolist(), np.where(live, owners, -1).tolist()
    stored = [b"[]" if i < 0 else _mask(coco, index, i, sizes[i], draft) for index, i in enumerate(images)]
    bare = np.array([mask is None for mask in stored], bool)
    if bare.any() and bare[live].all():
        raise FileError(
            Place(coco.file), f"the model learns masks, but this has no segmentation: {FOR_BOXES}"
        )
    kind = f"it has no segmentation, and the model learns masks. Add one, or {FOR_BOXES}"
    draft.problems.each("error", kind, bare, coco.annotation_place)
    draft.bad[owners[bare]] = True
    for index in np.flatnonzero(~(objects["area"] > 0) & live & ~bare).tolist():
        objects["area"][index] = masks.area(stored[index] or b"[]", *sizes[images[index]])
    return [mask or b"[]" for mask in stored]
