"""Putting weights into a model. Nothing is ever left unloaded without a reason that is reported."""

from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor, nn

from d2necks.engine.weights.classes import fit_classes
from d2necks.engine.weights.conventions import Weights
from d2necks.errors import UserError, some
from d2necks.layers import Stage
from d2necks.modeling import Detector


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


def initialise(model: Detector, weights: Weights, classes: list[str], to_evaluate: bool = False) -> str:
    """Load the weights, and say what was loaded. `to_evaluate` refuses a class that they do not know."""
    source = weights.source
    if not weights.detector:
        count = load_classifier(model.backbone.bottom_up, weights)
        return f"{source}: the whole backbone ({count} tensors); the neck and the head are new"
    layers, unknown, note = fit_classes(weights.tensors, model.state_dict(), weights.classes, classes)
    if unknown and to_evaluate:
        raise UserError(f"{source} was not trained on the data's classes {some(unknown, 8)}.")
    fresh, notes = set(), [note] if note else []
    for prefix, module in model.named_modules():
        if isinstance(module, Stage) and module.gamma is not None:
            names = {f"{prefix}.{name}" for name in module.state_dict()}
            if names.isdisjoint(weights.tensors):
                fresh |= names
                notes.append(f"{prefix} is new, and starts as the identity")
    count = load_exactly(model, weights.tensors | layers, source, fresh)
    return "; ".join([f"{source}: {count} tensors", *notes])


def load_classifier(bottom_up: Any, weights: Weights) -> int:
    renamed = bottom_up.rename_classifier_weights(weights.tensors)
    fresh = [name for name in bottom_up.beyond_the_classifier() if name not in renamed]
    return load_exactly(bottom_up, renamed, weights.source, fresh)
