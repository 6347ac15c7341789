"""Data loaders.

A training batch depends only on the seed and the step: not on the number of ranks or workers, nor on
where the run was resumed.
"""

import math
import os
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import starmap
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils import data

from d2necks.data.dataset import Split, trainable
from d2necks.data.handover import Receipt, Trays
from d2necks.data.kept import Kept
from d2necks.data.mapper import InferenceMapper, TrainingMapper, read_labelled
from d2necks.data.order import Order
from d2necks.errors import UserError

PREFETCH = 2
"""Batches for each worker."""
Batch = list[dict[str, Any]]
Draw = tuple[int, int]
"""An image's index, and the seed of its augmentation."""


def without_backgrounds(split: Split) -> Split:
    """COCO's protocol in MMDetection: only images with an object to train on, and no side under 32."""
    has_object = np.isin(np.arange(len(split)), split.owners[trainable(split.objects)])
    return split.subset(has_object & (split.sizes.min(1) >= 32))


def train_batches(
    order: Order, mapper: TrainingMapper, steps: range, shard: slice, workers: int
) -> Iterator[Batch]:
    """For each step, the `shard` of its batch."""
    draws = (batch[shard].tolist() for batch in order.batches(steps))
    return _load(partial(_train_batch, order.split, mapper), draws, workers)


def val_batches(
    split: Split, indices: Iterable[int], mapper: InferenceMapper, workers: int, kept: Kept | None = None
) -> Iterator[Batch]:
    """One image at a time, so that no image is padded for another."""
    return _load(partial(_val_batch, split, mapper, kept or Kept()), indices, workers)


def _train_batch(split: Split, mapper: TrainingMapper, draws: list[Draw]) -> Batch:
    batch = []
    for index, seed in draws:
        # A user's augmentation may draw from any of these.
        for seed_one in (np.random.seed, random.seed, torch.default_generator.manual_seed):
            seed_one(seed)
        batch.append(mapper(split[index]))
    return batch


def _val_batch(split: Split, mapper: InferenceMapper, kept: Kept, index: int) -> Batch:
    def size(x: dict[str, Any]) -> float:
        """An image that was not made much smaller is not worth its room."""
        own = sum(view["image"].nbytes for view in x.get("views", [x]))
        return own if own < x["height"] * x["width"] else math.inf

    return [kept.get(("val", index), lambda: mapper(read_labelled(split[index])), size)]


class _Jobs(data.Dataset):
    """Hands over a `UserError` instead of raising it, because the loader would wrap it in a traceback."""

    def __init__(self, make: Callable[[Any], Batch], trays: Trays) -> None:
        self.make, self.trays = make, trays

    def __getitem__(self, numbered: Any) -> Receipt:
        number, job = numbered
        try:
            return self.trays.put(number, self.make(job))
        except UserError as error:
            return self.trays.put(number, error)


def _start_worker(_: int) -> None:
    """Terminals and schedulers signal a whole job. A worker obeys only its parent, which saves first."""
    cv2.setNumThreads(0)
    if sys.platform == "linux":
        signals, parent = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}, os.getppid()
        signal.pthread_sigmask(signal.SIG_BLOCK, signals)

        def obey() -> None:
            while signal.sigwaitinfo(signals).si_pid != parent:
                pass
            os._exit(0)

        threading.Thread(target=obey, daemon=True).start()


def _load(make: Callable[[Any], Batch], jobs: Iterable[Any], workers: int) -> Iterator[Batch]:
    if not workers:
        yield from map(make, jobs)
        return
    trays = Trays(workers * PREFETCH + 1)  # The loader gives out the next job before it returns a batch.
    loader = data.DataLoader(
        _Jobs(make, trays),
        batch_size=None,
        sampler=enumerate(jobs),
        num_workers=workers,
        prefetch_factor=PREFETCH,
        worker_init_fn=_start_worker,
        # In a spawned rank the default is to spawn, which would copy the data set into every worker.
        multiprocessing_context="fork" if sys.platform == "linux" else None,
    )
    for batch in starmap(trays.take, enumerate(loader)):
        if isinstance(batch, UserError):
            raise batch
        yield batch
