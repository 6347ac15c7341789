"""Saving a run's checkpoints: the latest few, and the best."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from detectron2.utils import comm

from d2necks.engine.checkpoint import BEST, Checkpoint
from d2necks.engine.plan import Plan
from d2necks.engine.step import Stepper
from d2necks.modeling import Detector


class Saver:
    """Only rank 0 writes."""

    def __init__(self, plan: Plan, model: Detector, stepper: Stepper) -> None:
        self.plan, self.model, self.stepper = plan, model, stepper

    @cached_property
    def _about_data(self) -> dict[str, Any]:
        dataset = self.plan.dataset
        held_out = dataset.val.marks() if dataset.held_out else []
        return {
            "data_digest": dataset.digest(),
            "val_digest": dataset.digest(of_val=True),
            "held_out": held_out,
        }

    @cached_property
    def _best(self) -> float:
        return self.plan.folder.best_score(self._about_data["val_digest"])

    def _checkpoint(self, done: int) -> Checkpoint:
        plan = self.plan
        return Checkpoint(
            model={name: tensor.cpu().contiguous() for name, tensor in self.model.state_dict().items()},
            config=plan.config,
            class_names=plan.dataset.classes,
            category_ids=plan.dataset.category_ids,
            steps_done=done,
            steps_planned=plan.steps,
            **self._about_data,
            trainer={},
            command=plan.command,
        )

    def check_finite(self) -> None:
        """A finite loss and gradient can still give an update that is not. Such weights are never kept."""
        state = self.model.state_dict()
        finite = torch.stack([tensor.isfinite().all() for tensor in state.values()]).tolist()
        if not all(finite):
            raise FloatingPointError(f"{list(state)[finite.index(False)]} is not finite")

    def save(self, done: int) -> None:
        if comm.is_main_process():
            trainer = {} if done == self.plan.steps else self.stepper.state_dict()
            self.plan.folder.save(
                replace(self._checkpoint(done), trainer=trainer), self.plan.train.keep_checkpoints
            )

    def save_if_best(self, done: int, score: float | None) -> None:
        if score is not None and score > self._best:
            replace(self._checkpoint(done), score=score).write(self.plan.folder.path / BEST)
            self._best = score
