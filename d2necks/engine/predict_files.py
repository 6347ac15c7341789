"""Predicting on files and folders, into a folder of results."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.structures import Instances
from tqdm import tqdm

from d2necks.data.images import list_images, read_image
from d2necks.engine.predictor import Predictor
from d2necks.errors import UserError
from d2necks.evaluation.detections import Detections
from d2necks.evaluation.drawing import draw
from d2necks.evaluation.pictures import may_be_replaced, save
from d2necks.output import make_folder, printable, replacing

RESULTS = "predictions.json"


def find_images(inputs: Sequence[Path], output: Path) -> dict[Path, Path]:
    """Each image, under its path from the folder that all the inputs share."""
    files, folders = [], []
    for given in inputs:
        path = Path(os.path.abspath(given.expanduser()))  # noqa: PTH100 (a link keeps its own name)
        if not path.exists():
            raise UserError(f"there is no image or folder {given}.")
        # The output may be inside an input folder, and hold an earlier call's pictures.
        found = [f for f in list_images(path) if not f.is_relative_to(output)] if path.is_dir() else [path]
        if path.is_relative_to(output):
            raise UserError(f"the input {given} is in the output folder. Choose another --output.")
        if not found:
            raise UserError(f"the folder {given} holds no images.")
        files += found
        folders.append(path if path.is_dir() else path.parent)
    shared = os.path.commonpath(folders)
    return {file.relative_to(shared): file for file in files}


def _image_ids(names: Sequence[Path]) -> list[int]:
    """COCO's file names are its ids. Other images are numbered from 1."""
    numbers = [int(name.stem) for name in names if name.stem.isdecimal() and len(name.stem) < 16]
    return numbers if len(set(numbers)) == len(names) else list(range(1, len(names) + 1))


def _picture_names(names: Sequence[Path]) -> list[Path]:
    """A JPEG or PNG keeps its name. Any other gains '.jpg', as often as it takes to be unique."""
    taken = {name for name in names if name.suffix.lower() in (".jpg", ".jpeg", ".png")}
    kept, pictures = taken.copy(), []
    for name in names:
        if name not in kept:
            while (name := name.with_name(f"{name.name}.jpg")) in taken:
                pass
            taken.add(name)
        pictures.append(name)
    return pictures


def _records(found: Instances, image_id: int, name: Path, predictor: Predictor) -> list[dict[str, Any]]:
    records = Detections.of(found).records(image_id, predictor.category_ids)
    return [
        record | {"file_name": name.as_posix(), "category_name": predictor.class_names[label]}
        for record, label in zip(records, found.pred_classes.tolist(), strict=True)
    ]


def predict_files(predictor: Predictor, inputs: Sequence[Path], output: Path, threshold: float) -> int:
    """Write `predictions.json`, and pictures of the detections from `threshold` up.

    An unreadable image is named and skipped. Returns how many were.
    """
    folder = Path(os.path.abspath(output.expanduser()))  # noqa: PTH100
    images = find_images(inputs, folder)
    names = list(images)
    pictures = [folder / name for name in _picture_names(names)]
    for picture, file in zip(pictures, images.values(), strict=True):
        if not may_be_replaced(picture) or (picture.exists() and picture.samefile(file)):
            raise UserError(f"{picture} would be overwritten. Choose another --output.")
    make_folder(folder)

    records, done = [], 0
    try:
        jobs = zip(names, _image_ids(names), pictures, strict=True)
        for name, image_id, picture in tqdm(jobs, total=len(names), unit="image", disable=None):
            try:
                image = read_image(images[name])
            except UserError as error:
                tqdm.write(printable(f"error: {error} It is skipped."), file=sys.stderr)
                continue
            found = predictor(image)
            records += _records(found, image_id, name, predictor)
            save(draw(image, found[found.scores >= threshold], predictor.class_names), picture)
            done += 1
    finally:
        if done:
            with replacing(folder / RESULTS) as stream:
                stream.write(json.dumps(records).encode())
    if done:
        print(f"Wrote {len(records)} detections in {done} image(s) to {output / RESULTS}")
    return len(names) - done
