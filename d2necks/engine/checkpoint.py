"""The checkpoint file: tensors and plain values only, so that it loads with `weights_only=True`."""

from dataclasses import MISSING, dataclass, field, fields
from os.path import getmtime
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from d2necks.engine.config import Config, refuse_interpolations
from d2necks.engine.settings import SECTIONS
from d2necks.engine.tensor_files import ZOO_FILES, read_tensors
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
    """A file, a run folder's latest checkpoint, or a zoo folder's weights."""
    path = Path(model).expanduser()
    if not path.exists():
        raise UserError(f"there is no checkpoint or run folder {path}.")
    file = (
        (latest_checkpoint(path) or max(path.glob(ZOO_FILES), key=getmtime, default=None))
        if path.is_dir()
        else path
    )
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
    val_digest: str = ""
    held_out: list[int] = field(default_factory=list)
    """If the val split was held out from the data: its images' marks."""
    command: list[str] = field(default_factory=list)
    """The arguments that the run was started with."""
    scores: dict[str, float] = field(default_factory=dict)
    """In an export: the APs that the run measured, under their names in `metrics.json`."""

    @property
    def class_ids(self) -> dict[str, int]:
        return dict(zip(self.class_names, self.category_ids, strict=True))

    @classmethod
    def of(cls, content: dict[str, Any], file: Path) -> Self:
        version = content.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(f"{file} has format version {version}, from a later d2necks. Upgrade to read it.")
        needed = {f.name for f in fields(cls) if f.default is MISSING and f.default_factory is MISSING}
        if version != FORMAT_VERSION or not needed <= content.keys():
            raise UserError(f"{file} is not a d2necks checkpoint: it lacks the config and the class names.")
        kinds = {"model": dict, "config": dict, "class_names": list, "category_ids": list}
        if not all(isinstance(content[key], kind) for key, kind in kinds.items()) or not all(
            isinstance(content["config"].get(section), dict) for section in ("model", *SECTIONS)
        ):
            raise UserError(f"{file} is not a d2necks checkpoint: its config or its class names are damaged.")
        refuse_interpolations(content["config"], file)
        return cls(**{f.name: content[f.name] for f in fields(cls) if f.name in content})

    @classmethod
    def read(cls, file: Path) -> Self:
        if file.suffix.lower() == ".onnx":
            raise UserError(
                f"{file} is an ONNX graph, which can only predict. Use the run that it came from."
            )
        return cls.of(read_tensors(file), file)

    def write(self, file: Path) -> None:
        with replacing(file) as stream:
            torch.save({"format_version": FORMAT_VERSION, **vars(self)}, stream)
