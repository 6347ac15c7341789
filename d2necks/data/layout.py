"""Working out what a data set's folder holds."""

import re
from pathlib import Path

from d2necks.data.coco import CocoSource, read_coco
from d2necks.data.dataset import Dataset
from d2necks.data.yolo import read_yolo
from d2necks.errors import UserError, some

_SPLIT_WORDS = {"train": {"train", "training"}, "val": {"val", "valid", "validation"}}
# Beside its instances, COCO has these, and labels that it keeps secret.
_NOT_BOXES = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", ".")


def load_dataset(
    root: str | Path, train_json: str = "", val_json: str = "", train_images: str = "", val_images: str = ""
) -> Dataset:
    """Read YOLO if the folder has a `data.yaml`, and otherwise COCO JSON.

    The other arguments, relative to `root`, name COCO files and image folders that are not found unaided.
    """
    root = Path(root).expanduser()
    if not root.is_dir():
        raise UserError(f"data.root: there is no folder {root}. Set data.root to your data set's folder.")
    descriptions = [root / f"{stem}.{suffix}" for stem in ("data", "dataset") for suffix in ("yaml", "yml")]
    description = next((file for file in descriptions if file.is_file()), None)
    if description and not (train_json or val_json or train_images or val_images):
        return read_yolo(description)

    found = sorted(
        file
        for folder in ("", "*/", "*/annotations/")
        for file in root.glob(f"{folder}*.[jJ][sS][oO][nN]")
        if not file.name.startswith(_NOT_BOXES)
    )
    val = root / val_json if val_json else _pick(root, found, "val")
    train = root / train_json if train_json else _pick(root, found, "train")
    if train is None:
        others = [file for file in found if file != val]
        if len(others) != 1:
            seen = f" (it has {some(f.relative_to(root) for f in found)})" if found else ""
            raise UserError(
                f"{root} has no data.yaml (YOLO) and no COCO JSON that is plainly for training{seen}. "
                "Name the file with data.train_json."
            )
        train = others[0]
    if val == train and not val_json:
        val = None
    return read_coco(_source(root, train, train_images), _source(root, val, val_images) if val else None)


def _pick(root: Path, files: list[Path], split: str) -> Path | None:
    """The file with the split's name in its path."""
    named = [
        f for f in files if _SPLIT_WORDS[split] & set(re.findall("[a-z]+", str(f.relative_to(root)).lower()))
    ]
    if len(named) > 1:
        named = [file for file in named if file.name == f"instances_{split}2017.json"] or named
    if len(named) > 1:
        raise UserError(
            f"{root} has several {split} files: {some(file.relative_to(root) for file in named)}. "
            f"Choose one with data.{split}_json."
        )
    return named[0] if named else None


def _source(root: Path, file: Path, images: str) -> CocoSource:
    if images:
        return CocoSource(file, [root / images])
    names = [file.stem.removeprefix("instances_"), file.stem.rpartition("_")[2]]
    names += ["valid"] if "val" in names else []
    folders = [
        *(root / place for name in names for place in (name, f"images/{name}", f"{name}/images")),
        *(base / place for base in (file.parent, file.parent.parent, root) for place in ("", "images")),
    ]
    return CocoSource(
        file, [f for f in dict.fromkeys(folders) if f.is_dir() and f.is_relative_to(root)] or [root]
    )
