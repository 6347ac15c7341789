"""Putting weights into a model. Nothing is ever left unloaded without a reason that is reported."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from d2necks.engine.checkpoint import Checkpoint, find_checkpoint, read_tensors
from d2necks.errors import UserError, some
from d2necks.layers import Stage
from d2necks.modeling import Detector

_TIMM_NAME = re.compile(r"(timm/)?(\w+\.(?!(pth?|pkl|bin|ckpt|safetensors)$)\w+)")
_CLASS_LAYER = re.compile(r"\b(cls_score|box_predictor\.bbox_pred)\.")


def load_exactly(
    model: nn.Module, state: Mapping[str, Tensor], source: object, fresh: Collection[str] = ()
) -> int:
    """Every tensor must be there in the right shape, and no other, apart from those named in `fresh`."""
    own = model.state_dict()
    given = {name: tensor for name, tensor in state.items() if name not in fresh}
    faults = {
        "it lacks": [name for name in own if name not in given and name not in fresh],
        "the model has no": [name for name in given if name not in own],
        "the shapes differ for": [
            f"{name} ({list(tensor.shape)}, not {list(own[name].shape)})"
            for name, tensor in given.items()
            if name in own and tensor.shape != own[name].shape
        ],
    }
    # Frozen norms do not count their batches.
    faults = {
        kind: [n for n in names if not n.endswith("num_batches_tracked")] for kind, names in faults.items()
    }
    if any(faults.values()):
        causes = "; ".join(f"{kind} {some(names, 2)}" for kind, names in faults.items() if names)
        raise UserError(f"{source} does not fit the model: {causes}.")
    model.load_state_dict(given, strict=False)
    return len(given.keys() & own.keys())


def initialise(model: Detector, source: str, classes: list[str]) -> str:
    """Load a timm name, a classifier's file, a checkpoint or a run, and say what was loaded."""
    timm = None if Path(source).exists() else _TIMM_NAME.fullmatch(source)
    file = _download(timm[2]) if timm else find_checkpoint(source)
    content = read_tensors(file)
    if "format_version" in content:
        return _fine_tune(model, Checkpoint.of(content, file), file, classes)
    state = content.get("state_dict", content.get("model", content))
    bottom_up: Any = model.backbone.bottom_up
    if not isinstance(state, dict) or not all(isinstance(tensor, Tensor) for tensor in state.values()):
        raise UserError(f"{file} is neither a d2necks checkpoint nor an ImageNet classifier's weights.")
    count = load_exactly(bottom_up, bottom_up.rename_classifier_weights(state), source)
    return f"{source}: the whole backbone ({count} tensors); the neck and the head are new"


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    where = f"timm/{name}", "model.safetensors"
    cached = try_to_load_from_cache(*where)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(*where))
    except Exception as error:  # The hub's client raises its own errors and those of its HTTP library.
        raise UserError(
            f"train.init_checkpoint: {name} is not a file, and downloading timm/{name} from Hugging Face "
            f"failed ({type(error).__name__}). Check the name and the network, or give a local file."
        ) from error


def _fine_tune(model: Detector, checkpoint: Checkpoint, file: Path, classes: list[str]) -> str:
    fresh, notes = set(), []
    if checkpoint.class_names != classes:
        fresh |= {name for name in model.state_dict() if _CLASS_LAYER.search(name)}
        notes.append("the class layers are new, as the classes differ")
    for prefix, module in model.named_modules():
        if isinstance(module, Stage) and module.gamma is not None:
            names = {f"{prefix}.{name}" for name in module.state_dict()}
            if names.isdisjoint(checkpoint.model):
                fresh |= names
                notes.append(f"{prefix} is new, and starts as the identity")
    return "; ".join([f"{file}: {load_exactly(model, checkpoint.model, file, fresh)} tensors", *notes])
