"""Reading files of weights. Nothing in one is run: any object but a tensor or a plain value is left inert."""

import codecs
import hashlib
import io
import json
import pickle
import pickletools
import warnings
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from d2necks.errors import UserError

ZOO_FILES = f"model_final_{'[0-9a-f]' * 6}.pkl"
DESCRIPTION = "d2necks"
"""In an export, the key of the JSON of all that a checkpoint has beside its tensors."""


class Damaged(UserError):
    """The file is there, and cannot be read as weights."""


class Inert:
    """Stands for any class or function that a pickle names. It only keeps what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _ZooUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return {"collections.OrderedDict": OrderedDict, "_codecs.encode": _latin1}.get(
            f"{module}.{name}", Inert
        )


def _latin1(text: str, _: str = "") -> bytes:
    return codecs.latin_1_encode(text)[0]


def _tensor(array: Inert) -> torch.Tensor:
    """From the parts of a pickled NumPy array. Protocol 5 gives them as arguments, others as state."""
    if hasattr(array, "state"):
        _, shape, dtype, fortran, data = array.state
    else:
        data, dtype, shape, order = array.arguments
        fortran = order == "F"
    values = np.frombuffer(
        _latin1(data) if isinstance(data, str) else data, np.dtype(str(dtype.arguments[0]))
    )
    return torch.from_numpy(values.reshape(shape, order="F" if fortran else "C").copy())


def zoo_name(content: bytes) -> str:
    return f"model_final_{hashlib.md5(content, usedforsecurity=False).hexdigest()[:6]}.pkl"


def _read_zoo(file: Path) -> Any:
    """Detectron2's `.pkl`: NumPy arrays under "model"."""
    stored = file.read_bytes()
    content = _ZooUnpickler(io.BytesIO(stored), encoding="latin1").load()
    if DESCRIPTION in content and file.match(ZOO_FILES) and file.name != zoo_name(stored):
        raise ValueError("the hash in its name is not its content's")
    tensors = {name: _tensor(array) for name, array in content.get("model", content).items()}
    return {**json.loads(content.get(DESCRIPTION, "{}")), "model": tensors}


def _read_safetensors(file: Path) -> Any:
    with safe_open(file, "pt") as opened:
        described = (opened.metadata() or {}).get(DESCRIPTION, "{}")
    return {**json.loads(described), "model": load_file(file)}


def _named_in_old_format(file: Path) -> list[str]:
    """Before torch 1.6, and in MMDetection's published files, the content is the fourth pickle."""
    with file.open("rb") as stream:
        names = [text for _ in range(4) for op, text, _ in pickletools.genops(stream) if op.name == "GLOBAL"]
    return [str(name).replace(" ", ".").replace("__builtin__", "builtins") for name in names]


def _read_torch(file: Path) -> Any:
    try:
        others = torch.serialization.get_unsafe_globals_in_checkpoint(file)
    except ValueError:
        others = _named_in_old_format(file)
    with torch.serialization.safe_globals([(Inert, name) for name in others]):
        return torch.load(file, map_location="cpu", weights_only=True)


def read_tensors(file: Path) -> dict[str, Any]:
    """A `.safetensors` file, a `.pkl` of Detectron2's zoo, or a file from `torch.save`."""
    readers: dict[str, Any] = {".safetensors": _read_safetensors, ".pkl": _read_zoo}
    try:
        with warnings.catch_warnings(action="ignore"):
            content = readers.get(file.suffix.lower(), _read_torch)(file)
    except (PermissionError, FileNotFoundError) as error:
        raise UserError(f"cannot read {file}: {error.strerror}.") from error
    except Exception as error:  # Unpickling a foreign file can raise anything.
        raise Damaged(
            f"cannot read the weights in {file}: it is damaged, or holds more than tensors and plain values."
        ) from error
    if not isinstance(content, dict):
        raise UserError(f"{file} holds no named weights.")
    return content
