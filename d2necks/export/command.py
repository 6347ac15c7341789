"""What `d2necks export` does. A failure leaves an earlier export as it was."""

import os
from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import save

from d2necks.data.layout import DataSource
from d2necks.engine.checkpoint import Checkpoint, find_checkpoint
from d2necks.engine.config import Config, resolve
from d2necks.engine.overrides import apply_overrides, data_overrides
from d2necks.engine.predictor import build_trained
from d2necks.engine.tensor_files import DESCRIPTION
from d2necks.errors import UserError
from d2necks.export.trained import described, for_export, tensors
from d2necks.export.zoo import check_zoo_folder, write_zoo
from d2necks.output import make_folder, replacing


def _int8_config(checkpoint: Checkpoint, overrides: Sequence[str]) -> Config:
    config = resolve(checkpoint.config)
    apply_overrides(config, data_overrides(overrides, DataSource))
    return resolve(config)


def export(
    model: Path, kind: str, output: Path, int8: bool, overrides: Sequence[str], trust: Sequence[str]
) -> Path:
    """Returns the file that holds the weights."""
    output, file = Path(os.path.expanduser(output)), find_checkpoint(model)  # noqa: PTH111 (a "~name" stays)
    if (int8 and kind != "onnx") or (overrides and not int8):
        raise UserError("--int8 is for --format onnx, and keys are only for the data of --int8.")
    if kind == "zoo":
        check_zoo_folder(output)
    elif output.suffix.lower() != f".{kind}" or output.is_dir():
        raise UserError(f"--output must be a file whose name ends in .{kind}, but is {output}.")
    checkpoint = for_export(Checkpoint.read(file), file)
    detector = build_trained(checkpoint, file, trust)
    if kind == "zoo":
        return write_zoo(checkpoint, output)
    if kind == "safetensors":
        content = save(tensors(checkpoint), {DESCRIPTION: described(checkpoint)})
    else:
        from d2necks.export.to_onnx import to_onnx

        content = to_onnx(detector, checkpoint, _int8_config(checkpoint, overrides) if int8 else None)
    make_folder(output.parent)
    with replacing(output) as stream:
        stream.write(content)
    return output
