"""Fitting the layers that have a row for each class to another list of classes."""

import re
from collections.abc import Mapping, Sequence

from torch import Tensor

from d2necks.errors import some

_CLASS_LAYER = re.compile(r"\b(cls_score|box_predictor\.bbox_pred|mask_head(\.\d+)?\.predictor)\.")


def _plain(name: str) -> str:
    """MMDetection has written both 'traffic_light' and 'traffic light'."""
    return name.casefold().replace("_", " ")


def positions(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """For each new class that the old list has: its index there."""
    loose, exact = ({key(name): index for index, name in enumerate(old)} for key in (_plain, str))
    found = (exact.get(name, loose.get(_plain(name))) for name in new)
    return {index: place for index, place in enumerate(found) if place is not None}


def fit_classes(
    given: Mapping[str, Tensor], own: Mapping[str, Tensor], old: Sequence[str] | None, new: Sequence[str]
) -> tuple[dict[str, Tensor], list[str], str]:
    """The class layers to load, the classes that start afresh, and a note.

    A class keeps its rows, wherever it is in the list. A new one has the model's `own`.
    """
    names = [name for name in own if _CLASS_LAYER.search(name) and name in given]
    if old is None and all(given[name].shape == own[name].shape for name in names):
        return {}, [], "the file names no classes, so they are taken to be the data's, in order"
    if old == new:
        return {}, [], ""
    kept = positions(old or [], new)
    fresh = [name for index, name in enumerate(new) if index not in kept]
    if not kept:
        return {name: own[name] for name in names}, fresh, "the class layers are new, as the classes differ"
    layers = {
        name: _move_rows(name, given[name], own[name], len(old or ()), len(new), kept) for name in names
    }
    moved = sum(index != place for index, place in kept.items())
    note = f"{len(kept)} classes keep their weights, by name, and {moved} of them have another index now"
    return layers, fresh, note + (f", and {some(fresh)} start afresh" if fresh else "")


def _move_rows(name: str, given: Tensor, own: Tensor, old: int, new: int, kept: dict[int, int]) -> Tensor:
    """Rows are by anchor, class and coordinate. An R-CNN's scores end with the background's."""
    background = int("box_predictor" in name and "cls_score" in name)
    coordinates = 4 if "bbox_pred" in name else 1
    anchors = len(own) // ((new + background) * coordinates)
    if given.shape != (anchors * (old + background) * coordinates, *own.shape[1:]):
        return given  # Loading reports it.
    kept = kept | ({new: old} if background else {})
    moved = own.clone().unflatten(0, (anchors, -1, coordinates))
    moved[:, list(kept)] = given.unflatten(0, (anchors, -1, coordinates))[:, list(kept.values())].to(own)
    return moved.flatten(0, 2)
