"""A few steps with a neck, which are thrown away. They show that it trains, and how fast."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import torch
from detectron2.utils.events import EventStorage

from d2necks.data.mapper import read_labelled
from d2necks.engine.comparing.runs import Run
from d2necks.engine.graphs import SIGHTS
from d2necks.engine.plan import Plan
from d2necks.engine.setting_up import Rank, set_up
from d2necks.errors import UserError

STEPS, IMAGES = 6, 3
SECONDS = 5.0
"""A trial ends after this long, once it has timed a step beyond the first."""


class Pace(NamedTuple):
    """In seconds."""

    step: float
    val_image: float

    def seconds_left(self, run: Run) -> float:
        plan = run.plan
        period = plan.period(plan.train.eval_period)
        evaluations = 1 + (plan.steps - 1) // period - min(run.steps_done, plan.steps - 1) // period
        return (plan.steps - run.steps_done) * self.step + evaluations * len(
            plan.dataset.val
        ) * self.val_image


@contextmanager
def _with_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _typical(marks: list[float]) -> float:
    """The lower median of the gaps, so that a slow first one does not count."""
    gaps = sorted(later - earlier for earlier, later in pairwise(marks))
    return gaps[(len(gaps) - 1) // 2]


def _time_steps(rank: Rank) -> float:
    plan, stepper = rank.plan, rank.stepper()
    plan.schedule.apply(stepper.optimizer, 0)
    untimed = SIGHTS if rank.hardware.device.type == "cuda" else 0  # Until there are CUDA graphs.
    marks = [time.perf_counter()]
    with EventStorage():
        for step, batch in enumerate(rank.batches(range(untimed + min(STEPS, max(2, plan.steps))))):
            stepper(batch[: len(batch) // plan.cluster.world_size])
            marks = [*(marks if step >= untimed else ()), time.perf_counter()]
            if len(marks) > 2 and marks[-1] - marks[0] > SECONDS:
                break
    return _typical(marks)


def _time_images(rank: Rank) -> float:
    val, mapper, model = rank.plan.dataset.val, rank.plan.data.inference_mapper, rank.model.eval()
    marks = [time.perf_counter()]
    with torch.no_grad(), rank.hardware.autocast():
        for index in range(IMAGES):
            model([mapper(read_labelled(val[index % len(val)])) | {"paste_masks": False}])[0]["instances"].to(
                "cpu"
            )
            marks.append(time.perf_counter())
    return _typical(marks)


def try_out(plan: Plan, jobs: int) -> Pace:
    """As one rank of one of `jobs` runs would, with its share of the batch and of the cores."""
    ranks = plan.cluster.world_size
    try:
        with _with_threads(max(1, torch.get_num_threads() // (jobs * ranks))):
            rank, _ = set_up(plan, training=True)
            return Pace(_time_steps(rank), _time_images(rank) / ranks)
    except torch.OutOfMemoryError as error:
        raise UserError("the GPU ran out of memory. Raise train.accumulate, or lower --jobs.") from error
    except UserError:
        raise
    except (FloatingPointError, ValueError) as error:
        raise UserError(f"the first steps fail: {error}.") from error
