"""Which images each training step sees."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from d2necks.data.dataset import Split, trainable


def steps_per_epoch(images: int, batch_size: int) -> int:
    return math.ceil(images / batch_size)


def image_weights(split: Split, balance: float) -> np.ndarray:
    """The mean, over an image's objects, of their class's count to the power `-balance`.

    An image with no object has the least of those.
    """
    used = trainable(split.objects)
    owners, labels = split.owners[used], split.objects["label"][used]
    counts = np.bincount(owners, minlength=len(split))
    weights = np.bincount(owners, np.bincount(labels)[labels] ** -float(balance), len(split)) / counts.clip(1)
    return weights.clip(min=weights.min(where=counts > 0, initial=1))


@dataclass(frozen=True)
class Order:
    """A draw is an image's index, and the seed of its augmentation.

    With `by_shape`, wide and tall images are batched apart. That saves padding, but shape often goes with
    content, so a batch is then a less fair sample of the data. Each batch takes its turn when the shuffle has
    filled it, as in MMDetection and Detectron2, so a few batches in a row are still a fair sample.
    """

    split: Split
    batch_size: int
    seed: int
    balance: float = 0
    by_shape: bool = True

    def epoch(self, number: int) -> np.ndarray:
        """(steps, batch_size, 2) draws."""
        split, generator = self.split, np.random.default_rng([self.seed, number])
        steps = steps_per_epoch(len(split), self.batch_size)
        order = generator.permutation(len(split))
        if self.balance:  # Evenly spaced draws, so an image's count is within one of its share.
            ends = image_weights(split, self.balance)[order].cumsum()
            points = (np.arange(len(split)) + generator.random()) * ends[-1] / len(split)
            order = generator.permutation(order[np.searchsorted(ends[:-1], points)])
        order = np.resize(order, steps * self.batch_size)
        apart = self.by_shape & (split.sizes[order, 0] > split.sizes[order, 1])
        places = np.argsort(apart, kind="stable").reshape(steps, self.batch_size)
        batches = np.stack([order[places], generator.integers(2**32, size=places.shape)], 2)
        return batches[places.max(1).argsort()]

    def batches(self, steps: range) -> Iterator[np.ndarray]:
        """Each step's draws, on all ranks."""
        for step in steps:
            number, index = divmod(step, steps_per_epoch(len(self.split), self.batch_size))
            if index == 0 or step == steps.start:
                epoch = self.epoch(number)
            yield epoch[index]

    def files_of(self, step: int) -> list[str]:
        (draws,) = self.batches(range(step, step + 1))
        return self.split.files[draws[:, 0]].tolist()
