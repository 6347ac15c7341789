"""The `_target_`s of a config: finding them, checking their arguments, and vetting a stranger's."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from detectron2.config import instantiate
from detectron2.data.transforms import Augmentation
from detectron2.utils.registry import locate
from torch import nn, optim

from d2necks.engine.config import Config, leaves, refuse_interpolations
from d2necks.errors import UserError, nearest

if TYPE_CHECKING:
    from d2necks.modeling import Detector

OWN_PACKAGES = ("d2necks", "msba", "bft", "detectron2.modeling", "detectron2.data.transforms", "torch.optim")
_KINDS: dict[object, tuple[type, ...]] = {int: (int,), float: (float, int), bool: (bool,)}


def find_target(name: str) -> Any:
    try:
        return locate(name)
    except (ImportError, ValueError, AttributeError, TypeError) as error:
        raise UserError(f"the config names {name}, which cannot be imported.") from error


def parameters(target: Any) -> dict[str, inspect.Parameter]:
    """A target's named arguments. A class that takes `**kwargs` has those of its base class too."""
    named: dict[str, inspect.Parameter] = {}
    for owner in target.__mro__[:-1] if isinstance(target, type) else [target]:
        own = inspect.signature(owner).parameters.values()
        named = {p.name: p for p in own if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)} | named
        if not any(p.kind is p.VAR_KEYWORD for p in own):
            break
    return named


def build(node: Any, key: str) -> Any:
    """Detectron2's `instantiate`, with a mistake in the config as a `UserError`."""
    _check_arguments(node, key)
    try:
        return instantiate(node)
    except UserError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, AssertionError, RuntimeError) as error:
        raise UserError(f"cannot build the config's {key}: {type(error).__name__}: {error}") from error


def outline(config: Config) -> "Detector":
    """The config's model, with shapes but no weights."""
    with torch.device("meta"):
        return build(config["model"], "model")


@contextmanager
def first_run() -> Iterator[None]:
    """Parts that were each built without complaint may still not fit together."""
    try:
        yield
    except (RuntimeError, ValueError, KeyError, AssertionError, TypeError) as error:
        raise UserError(f"the config's model cannot run: {type(error).__name__}: {error}") from error


def _check_arguments(node: Any, key: str) -> None:
    if isinstance(node, dict) and "_target_" in node:
        target = find_target(node["_target_"])
        known = parameters(target)
        # What another package's class does with its **kwargs is not known.
        for name in node if is_own(node["_target_"]) else ():
            if name != "_target_" and name not in known:
                hint = nearest(f"{key}.{name}", [f"{key}.{other}" for other in known])
                raise UserError(f"unknown key '{key}.{name}'.{hint}")
            if name in known and node[name] != known[name].default:
                kinds = _KINDS.get(known[name].annotation)
                if kinds and type(node[name]) not in kinds:
                    raise UserError(
                        f"{key}.{name} must be of type {kinds[0].__name__}, but is {node[name]!r}."
                    )
    if isinstance(node, dict | list):
        for name, child in node.items() if isinstance(node, dict) else enumerate(node):
            _check_arguments(child, f"{key}.{name}")


def _within(name: Any, packages: Sequence[str]) -> bool:
    return isinstance(name, str) and any(name.startswith(f"{package}.") for package in packages)


def is_own(name: Any) -> bool:
    return _within(name, OWN_PACKAGES)


def vet_targets(node: Any, source: object, trust: Sequence[str] = ()) -> None:
    """Building a config calls its targets, so a stored one may name only known kinds of class."""
    packages = (*OWN_PACKAGES, *trust)
    refuse_interpolations(node, source)
    for key, name in leaves(node):
        if "_target_" not in key.split("."):
            continue
        target = find_target(name) if key.endswith("_target_") and _within(name, packages) else None
        known_kind = isinstance(target, type) and issubclass(
            target, nn.Module | Augmentation | optim.Optimizer
        )
        if not (_within(name, trust) or (known_kind and _within(f"{target.__module__}.", packages))):
            raise UserError(
                f"{source} asks to run {name!r}, which is not part of d2necks. If it is your own code, "
                "name its package with --trust."
            )
