"""The checkpoint file: tensors and plain values only, so that it loads with `weights_only=True`."""

from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from d2necks.engine.config import Config
from d2necks.engine.tensor_files import read_tensors
from d2necks.errors import UserError
from d2necks.output import replacing

FORMAT_VERSION = 1
POINTER = "last_checkpoint"
FINAL, BEST = "model_final.pth", "model_best.pth"


def checkpoints(folder: Path) -> list[Path]:
    """The latest first. By name rather than by the pointer, which a kill may have left behind."""
    return [*folder.glob(FINAL), *reversed(periodic_checkpoints(folder))]


def latest_checkpoint(folder: Path) -> Path | None:
    return next(iter(checkpoints(folder)), None)


def periodic_checkpoints(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"model_{'[0-9]' * 7}.pth"))


def find_checkpoint(model: str | Path) -> Path:
    """A file, or a run folder's latest checkpoint."""
    path = Path(model).expanduser()
    if not path.exists():
        raise UserError(f"there is no checkpoint or run folder {path}.")
    file = latest_checkpoint(path) if path.is_dir() else path
    if file is None:
        raise UserError(f"the folder {path} holds no checkpoint.")
    return file


@dataclass(frozen=True)
class Checkpoint:
    """The file is a dict of these fields and `format_version`."""

    model: dict[str, Tensor]
    config: Config
    class_names: list[str]
    category_ids: list[int]
    steps_done: int
    steps_planned: int
    data_digest: str
    trainer: dict[str, Any]
    """What resuming needs. It is empty once the run has finished."""
    score: float | None = None
    """In the best checkpoint: its AP on the val split."""

    @classmethod
    def of(cls, content: dict[str, Any], file: Path) -> Self:
        version = content.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(f"{file} has format version {version}, from a later d2necks. Upgrade to read it.")
        needed = {field.name for field in fields(cls) if field.default is MISSING}
        if version != FORMAT_VERSION or not needed <= content.keys():
            raise UserError(f"{file} is not a d2necks checkpoint: it lacks the config and the class names.")
        return cls(**{field.name: content[field.name] for field in fields(cls) if field.name in content})

    @classmethod
    def read(cls, file: Path) -> Self:
        return cls.of(read_tensors(file), file)

    def write(self, file: Path) -> None:
        with replacing(file) as stream:
            torch.save({"format_version": FORMAT_VERSION, **vars(self)}, stream)
