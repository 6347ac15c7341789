"""A trained model that is to be exported, with what is known about its run."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from d2necks.engine.checkpoint import FORMAT_VERSION, Checkpoint
from d2necks.engine.config import load_config
from d2necks.engine.run_folder import RunFolder
from d2necks.errors import UserError


def for_export(checkpoint: Checkpoint, file: Path) -> Checkpoint:
    """Without the optimiser, and with the AP that its run measured at its step, if the run is beside it."""
    folder = RunFolder(file.parent)
    scores = checkpoint.scores
    with suppress(UserError):  # What is beside it may be another program's.
        if not scores and folder.config.is_file() and load_config(folder.config) == checkpoint.config:
            scores = folder.scores_at(checkpoint.steps_done)
    return replace(checkpoint, trainer={}, scores=scores)


def described(checkpoint: Checkpoint) -> str:
    """All but the tensors, as JSON."""
    plain = {key: value for key, value in vars(checkpoint).items() if key != "model"}
    return json.dumps({"format_version": FORMAT_VERSION, **plain})


def tensors(checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    return {
        name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in checkpoint.model.items()
    }
