"""Which split a file is in: by the names of its folders, or by the data set's lists."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath, PureWindowsPath

from d2necks.data.files import Disk, fold, read_lines
from d2necks.data.images import SUFFIXES
from d2necks.data.problems import Place, Problems

_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Of each split's names the first that is there counts, and a later split takes a file from an earlier one.
_LISTS = {"train": ("train", "trainval", "default"), "test": ("test",), "val": ("val", "valid", "validation")}


def split_of(path: PurePath) -> str | None:
    """By the innermost part of the path that names one split, and no other."""
    for part in reversed(path.parts):
        if len(named := {_WORDS[word] for word in re.findall("[a-z]+", part.lower()) if word in _WORDS}) == 1:
            return named.pop()
    return None


def _keys(path: PurePath) -> list[str]:
    """A path with no suffix, and then without one more leading folder each time."""
    parts = [fold(part) for part in path.parts]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def read_lists(folder: Path) -> dict[str, set[str]]:
    """From `train.txt` and the like: for each way of ending a listed path, the splits that have it."""
    disk, splits = Disk(), {}
    for split, names in _LISTS.items():
        file = next(filter(None, (disk.find(folder, f"{name}.txt") for name in names)), None)
        for _, line in read_lines(Path(file)) if file else ():
            path = PureWindowsPath(line)
            splits[path.with_suffix("") if path.suffix.lower() in SUFFIXES else path] = split
    listed: dict[str, set[str]] = {}
    for path, split in splits.items():
        for key in _keys(path):
            listed.setdefault(key, set()).add(split)
    return listed


def choose(
    root: Path, lists: Mapping[Path, Mapping[str, set[str]]], val_only: bool, problems: Problems
) -> tuple[list[Path], list[Path]]:
    """The train and val files among the keys of `lists`, whose values are the lists that apply to each.

    With no list, a file whose folders name no split is in train. With `val_only`, one split is given.
    """
    splits: dict[str, list[Path]] = {"train": [], "val": [], "test": []}
    for file, listed in lists.items():
        relative = file.relative_to(root)
        named = {split_of(relative.parent) or "train"}
        if listed:
            named = next(filter(None, map(listed.get, _keys(relative.with_suffix("")))), set())
        elif named == {"test"} and not val_only and not {"test", "testing"} & set(map(fold, relative.parts)):
            problems.warning("its folder's name makes this a test file, so it is left out", Place(file))
        if len(named) == 1:
            splits[min(named)].append(file)
        else:
            problems.warning("no one split's list has this file, so it is left out", Place(file))
    val = splits["val"] or (scoring_test(splits["test"], root, problems) if val_only else [])
    return [] if val_only and val else splits["train"], val


def scoring_test(files: Sequence[Path], root: Path, problems: Problems) -> list[Path]:
    if files:
        problems.warning("there is no val split, so the test split is scored", Place(root))
    return list(files)
