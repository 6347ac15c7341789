"""What may differ when a run is resumed. A change is applied or refused, never ignored."""

from collections.abc import Collection
from pathlib import Path

from d2necks.data.dataset import Dataset
from d2necks.data.layout import LAYOUT_KEYS
from d2necks.engine.checkpoint import Checkpoint, checkpoints
from d2necks.engine.config import Config, differences, resolve
from d2necks.engine.run_folder import RunFolder
from d2necks.engine.tensor_files import Damaged
from d2necks.errors import UserError, some

INCIDENTAL = {
    *(f"data.{key}" for key in ("root", "workers", "skip_bad", *LAYOUT_KEYS)),
    *(
        f"train.{key}"
        for key in ("epochs", "max_iter", "output_dir", "activation_checkpointing", "cuda_graphs")
    ),
    *(f"train.{key}" for key in ("keep_checkpoints", "checkpoint_period", "eval_period", "log_period")),
}
"""These change no result, or only through the data's digest or the number of steps, which are compared."""
_FREE = {
    *INCIDENTAL,
    *(f"train.{key}" for key in ("accumulate", "precision", "submission")),
    *("model.max_detections", "model.head.topk_per_level"),
    *(f"model.proposal_generator.{key}_nms_topk.1" for key in ("pre", "post")),
}
# The cures for divergence. They must be on the command line, so that forgetting an override changes nothing.
_IF_ASKED = {"optimizer.lr", "schedule.clip_norm"}


def latest_readable(folder: RunFolder) -> tuple[Path | None, Checkpoint | None, list[str]]:
    """With a note on each later one that is damaged, as by a copy that was cut short."""
    faults: list[Damaged] = []
    for file in checkpoints(folder.path):
        try:
            return file, Checkpoint.read(file), [f"{fault} An earlier checkpoint is used" for fault in faults]
        except Damaged as error:
            faults.append(error)
    if faults:
        raise faults[0]
    return None, None, []


def check_resume(
    checkpoint: Checkpoint, file: Path, config: Config, dataset: Dataset, steps: int, asked: Collection[str]
) -> list[str]:
    """Refuse what cannot be applied, and return a note on each change that alters the training."""
    new_run = (
        f"start a new run from this one: --config-file {file.parent / 'config.yaml'} "
        f"train.init_checkpoint={file.parent} train.output_dir=NEW"
    )
    if checkpoint.class_names != dataset.classes:
        raise UserError(
            f"cannot resume: the classes were {some(checkpoint.class_names, 8)}. To change them, {new_run}"
        )
    changes = differences(resolve(checkpoint.config), config)
    changes = {
        key: text for key, text in changes.items() if not (key in _FREE or key.startswith("data.tta_"))
    }
    if refused := [text for key, text in changes.items() if not (key in _IF_ASKED and key in asked)]:
        raise UserError(f"cannot resume: {some(refused)}. Set it back, or {new_run}")
    if steps != checkpoint.steps_planned:
        raise UserError(
            f"cannot resume: the schedule was fitted to {checkpoint.steps_planned} steps, and there are now "
            f"{steps}. Set train.max_iter={checkpoint.steps_planned}, or {new_run}"
        )
    notes = list(changes.values())
    if checkpoint.data_digest != dataset.digest():
        notes.append("the training images or labels have changed")
    if checkpoint.val_digest not in ("", dataset.digest(of_val=True)):
        notes.append("the val images or labels have changed, so the best checkpoint is chosen afresh")
    return notes
