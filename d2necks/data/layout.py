"""Working out what a data set's folder holds."""

import re
from collections.abc import Mapping
from pathlib import Path

from d2necks.data.coco import CocoSource, read_coco
from d2necks.data.dataset import Dataset
from d2necks.data.yolo import read_yolo
from d2necks.errors import UserError, some

_SPLIT_WORDS = {"train": {"train", "training"}, "val": {"val", "valid", "validation"}}
# Beside its instances, COCO has these, and labels that it keeps secret.
_NOT_BOXES = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", ".")


def load_dataset(
    root: str | Path,
    train_json: str = "",
    val_json: str = "",
    train_images: str = "",
    val_images: str = "",
    *,
    to_evaluate: Mapping[str, int] | None = None,
    masks: bool = False,
) -> Dataset:
    """Read YOLO if the folder has a `data.yaml`, and otherwise COCO JSON.

    The next arguments, relative to `root`, name COCO files and image folders that are not found unaided.
    `to_evaluate` is a trained model's classes and their ids, or is empty to take the data's. Then only one
    split is read, and none is held out: `val`, or `train` if there is no other.
    """
    root, val_only = Path(root).expanduser(), to_evaluate is not None
    if not root.is_dir():
        cause = f"{root} is a file" if root.exists() else f"there is no folder {root}"
        raise UserError(f"data.root: {cause}. Set data.root to your data set's folder.")
    descriptions = [root / f"{stem}.{suffix}" for stem in ("data", "dataset") for suffix in ("yaml", "yml")]
    description = next((file for file in descriptions if file.is_file()), None)
    if description and not (train_json or val_json or train_images or val_images):
        if masks:
            raise UserError(
                f"the model learns masks, but {description} describes boxes. Use a config for boxes."
            )
        dataset = read_yolo(description, val_only)
    else:
        train, val = _coco_files(root, train_json, val_json, val_only)
        sources = (_source(root, train, train_images), _source(root, val, val_images))
        dataset = read_coco(*sources, to_evaluate or {}, masks)
    return dataset if len(dataset.val) or val_only else dataset.hold_out()


def _coco_files(
    root: Path, train_json: str, val_json: str, val_only: bool
) -> tuple[Path | None, Path | None]:
    found = sorted(
        file
        for folder in ("", "*/", "*/annotations/")
        for file in root.glob(f"{folder}*.[jJ][sS][oO][nN]")
        if not file.name.startswith(_NOT_BOXES)
    )
    val = root / val_json if val_json else _pick(root, found, "val")
    if val and val_only:
        return None, val
    train = root / train_json if train_json else _pick(root, found, "train")
    if train is None:
        others = [file for file in found if file != val]
        if len(others) != 1:
            seen = f" (it has {some(f.relative_to(root) for f in found)})" if found else ""
            raise UserError(
                f"{root} has no data.yaml (YOLO) and no COCO JSON that is plainly the one to use{seen}. "
                f"Name the file with data.{'val' if val_only else 'train'}_json."
            )
        train = others[0]
    return train, None if val == train and not val_json else val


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


def _source(root: Path, file: Path | None, images: str) -> CocoSource | None:
    if file is None:
        return None
    if images:
        return CocoSource(file, [root / images])
    names = [file.stem.removeprefix("instances_"), file.stem.rpartition("_")[2].replace("test-dev", "test")]
    names += ["valid"] if "val" in names else []
    folders = [
        *(
            root / place
            for name in names
            for place in (name, f"images/{name}", f"{name}/images", f"{name}_images")
        ),
        *(base / place for base in (file.parent, file.parent.parent, root) for place in ("", "images")),
    ]
    return CocoSource(
        file, [f for f in dict.fromkeys(folders) if f.is_dir() and f.is_relative_to(root)] or [root]
    )
