"""Checks that take both splits."""

import filecmp
from pathlib import Path

import numpy as np

from d2necks.data.dataset import Dataset, trainable
from d2necks.data.problems import Place


def check_splits(dataset: Dataset, root: Path) -> None:
    """Adds warnings to the data set's problems."""
    train, val, problems = dataset.train, dataset.val, dataset.problems
    if train.fingerprints is not None and val.fingerprints is not None:
        _, in_train, _ = np.intersect1d(train.fingerprints, val.fingerprints, return_indices=True)
        twins = dict(zip(train.fingerprints[in_train].tolist(), train.files[in_train].tolist(), strict=True))
        for file, fingerprint in zip(val.files.tolist(), val.fingerprints.tolist(), strict=True):
            twin = twins.get(fingerprint)
            if twin and (twin == file or filecmp.cmp(twin, file, shallow=False)):
                kind = "this val image is also trained on, so AP will be optimistic"
                problems.warning(kind, Place(file), "" if twin == file else f"as {twin}")
    if len(train):
        learned = np.unique(train.objects["label"][trainable(train.objects)])
        for label in np.setdiff1d(val.objects["label"], learned).tolist():
            problems.warning(
                "a class has objects in val but none to train on", Place(root), dataset.classes[label]
            )
    for name in sorted({name for name in dataset.classes if dataset.classes.count(name) > 1}):
        problems.warning("several classes have one name", Place(root), name)
