"""The COCO JSON format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from d2necks.data import masks
from d2necks.data.dataset import OBJECT, Dataset, Split
from d2necks.data.files import class_name, read_text, tails
from d2necks.data.images import read_sizes
from d2necks.errors import UserError, some


@dataclass(frozen=True)
class CocoSource:
    """An annotation file, and the folders in which its images may be, likeliest first."""

    file: Path
    image_folders: list[Path]


def read_coco(
    train: CocoSource | None, val: CocoSource | None, known: Mapping[str, int], with_masks: bool
) -> Dataset:
    """Classes are matched by name to the `known` ones and their ids, or else to the first file's.

    A val file that is read alone may have no annotations, as COCO's test-dev has none.
    """
    class_ids = dict(known)
    train_split, val_split = (
        _read_split(s, class_ids, with_masks, labelled=bool(train)) if s else Split.of([])
        for s in (train, val)
    )
    dataset = Dataset("COCO", list(class_ids), list(class_ids.values()), train_split, val_split)
    for i, j in dataset.in_both():
        if sorted(dataset.train[i].objects["box"].tolist()) != sorted(dataset.val[j].objects["box"].tolist()):
            raise UserError(
                f"the train and val files both lead to {dataset.val[j].file}, with different boxes. "
                "Name each one's folder with data.train_images and data.val_images."
            )
    return dataset


def _read_split(source: CocoSource, class_ids: dict[str, int], with_masks: bool, labelled: bool) -> Split:
    """If `class_ids` is empty, this file fills it, in the order of its ids."""
    file = source.file
    try:
        content = json.loads(read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON: {error}.") from error
    if isinstance(content, dict) and not labelled:
        content.setdefault("annotations", [])
    for key in ("images", "annotations", "categories"):
        if not isinstance(content, dict) or not isinstance(content.get(key), list):
            raise UserError(f"{file} is not a COCO annotation file: it has no list of {key!r}.")
    if not content["images"]:
        raise UserError(f"{file} lists no images.")
    try:
        labels = _labels(file, content, class_ids, own_ids=not labelled)
        files = _find_images(source, [str(image["file_name"]) for image in content["images"]])
        sizes = _sizes(file, content["images"], files)
        owners, objects = _objects(file, content, labels)
        order = np.argsort(owners, kind="stable")
        stored = _masks(file, content["annotations"], order, sizes[owners], objects) if with_masks else None
        ids = [image["id"] for image in content["images"]]
    except KeyError as error:
        raise UserError(f"{file}: an image, annotation or category has no {error}.") from error
    except UserError:
        raise
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise UserError(f"{file} has an entry that is not in COCO's form: {error}.") from error
    if not all(isinstance(i, int) and abs(i) < 2**63 for i in ids):
        ids = list(range(1, len(ids) + 1))
    starts = np.concatenate([[0], np.bincount(owners, minlength=len(files)).cumsum()])
    return Split(np.array(files), np.array(ids), sizes, starts, objects[order], stored)


def _labels(file: Path, content: dict[str, Any], class_ids: dict[str, int], own_ids: bool) -> dict[int, int]:
    """This file's category ids -> class indices. With `own_ids`, known classes take this file's ids."""
    names: dict[int, str] = {}
    for category in content["categories"]:
        key, name = int(category["id"]), class_name(category["name"])
        if names.setdefault(key, name) != name:
            raise UserError(f"{file}: category {key} is both {names[key]!r} and {name!r}.")
    used = {int(annotation["category_id"]) for annotation in content["annotations"]}
    ids: dict[str, int] = {}
    for key in sorted(names):
        # Roboflow adds an unused parent category, which may have the name of a real one.
        if ids.get(names[key]) not in used:
            ids[names[key]] = key
    class_ids |= {name: key for name, key in ids.items() if not class_ids or (own_ids and name in class_ids)}
    if missing := sorted(used - names.keys()):
        raise UserError(f"{file}: annotations have category_id {some(missing)}, which 'categories' lacks.")
    if unknown := sorted({names[key] for key in used} - class_ids.keys()):
        raise UserError(f"{file} has objects of classes that training does not have: {some(unknown)}.")
    indices = {name: index for index, name in enumerate(class_ids)}
    return {key: indices[names[key]] for key in used}


def _find_images(source: CocoSource, names: list[str]) -> list[str]:
    """The first image decides the folder, so that a missing file is never taken from another split's."""
    folder = next(
        (f for tail in tails(names[0]) for f in source.image_folders if (f / tail).is_file()),
        None,
    )
    if folder is None:
        raise UserError(
            f"{source.file} lists the image {names[0]}, which is not in {some(source.image_folders, 6)}. "
            "Name the folders with data.train_images and data.val_images."
        )
    files = [next((str(p) for tail in tails(name) if (p := folder / tail).is_file()), "") for name in names]
    if missing := [name for name, found in zip(names, files, strict=True) if not found]:
        raise UserError(f"{source.file} lists images that are not in {folder}: {some(missing)}.")
    return files


def _sizes(file: Path, images: list[dict[str, Any]], files: list[str]) -> np.ndarray:
    sizes = read_sizes(files)
    for image, path, (height, width) in zip(images, files, sizes, strict=True):
        stated = int(image.get("height") or height), int(image.get("width") or width)
        if stated != (height, width):
            cause = "its EXIF rotation was ignored" if stated == (width, height) else "it was resized"
            raise UserError(
                f"{path} is {width}x{height}, but {file} says {stated[1]}x{stated[0]}: "
                f"perhaps {cause} when it was labelled. Make them agree."
            )
    return np.array(sizes)


def _objects(file: Path, content: dict[str, Any], labels: dict[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The index of each annotation's image, and the annotations."""
    # Some tools write an id as 3 in one place and as "3" in another.
    indices = {str(image["id"]): index for index, image in enumerate(content["images"])}
    if len(indices) < len(content["images"]):
        raise UserError(f"{file}: several images have the same id.")
    annotations = content["annotations"]
    owners = np.array([indices.get(str(a["image_id"]), -1) for a in annotations], dtype=np.int64)

    def refuse(wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            first = int(wrong.argmax())
            raise UserError(f"{file}: annotation {annotations[first].get('id', first + 1)} {cause}.")

    refuse(owners < 0, "has an image_id that 'images' lacks")
    refuse(np.array([len(a.get("bbox") or ()) != 4 for a in annotations]), "has no bbox of four numbers")
    objects = np.zeros(len(annotations), OBJECT)
    objects["box"] = np.array([a["bbox"] for a in annotations], dtype=np.float64).reshape(-1, 4)
    objects["label"] = [labels[int(a["category_id"])] for a in annotations]
    objects["crowd"] = [int(a.get("iscrowd") or 0) for a in annotations]
    stated_areas = np.array([a.get("area") or 0 for a in annotations], dtype=np.float64)
    objects["area"] = np.where(stated_areas > 0, stated_areas, objects["box"][:, 2:].prod(1))
    refuse(~np.isfinite(objects["box"]).all(1), "has a bbox that is not finite")
    refuse(
        (objects["box"][:, 2:] < 0).any(1), "has a negative width or height; a bbox is [x, y, width, height]"
    )
    if len(objects) and objects["box"].max() <= 1:
        raise UserError(f"{file}: every bbox is within 0 to 1, but COCO's boxes are in pixels.")
    return owners, objects


def _masks(
    file: Path, annotations: list[dict[str, Any]], order: np.ndarray, sizes: np.ndarray, objects: np.ndarray
) -> masks.Masks:
    """In that `order`. An object whose area is not stated gets its mask's."""
    if bare := [a.get("id", i) for i, a in enumerate(annotations, 1) if not a.get("segmentation")]:
        raise UserError(
            f"the model learns masks, but {len(bare)} of {len(annotations)} annotations in {file} have no "
            f"segmentation ({some(bare)}). Add them, or use a config for boxes, such as "
            "MSBA/faster_rcnn_R_50_1x.py."
        )
    stored = []
    for index, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        annotation = annotations[index]
        try:
            stored.append(masks.store(annotation["segmentation"], *size))
        except ValueError as error:
            raise UserError(f"{file}: annotation {annotation.get('id', index + 1)} {error}.") from error
        if not annotation.get("area"):
            objects["area"][index] = masks.area(stored[-1], *size) or objects["area"][index]
    return masks.Masks.of(stored)
