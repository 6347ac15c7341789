"""`key=value` from the command line. Unlike Detectron2's, a key that nothing reads is refused."""

import ast
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from d2necks.engine.config import Config, leaves
from d2necks.engine.settings import SECTIONS
from d2necks.engine.targets import find_target, parameters
from d2necks.errors import UserError, nearest

_WORDS = {"none": None, "null": None, "true": True, "false": False}
_TEXT_KEYS = {
    f"{section}.{field.name}"
    for section, cls in SECTIONS.items()
    for field in fields(cls)
    if field.type is str
}


def split_overrides(overrides: Iterable[str]) -> dict[str, str]:
    """An item of a list is `necks.0` or `necks[0]`."""
    pairs = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not key or not equals:
            raise UserError(
                f"{override!r} is not an override. Write key=value, with no space around the '='."
            )
        pairs[key.replace("[", ".").replace("]", "")] = text
    return pairs


def apply_overrides(config: Config, overrides: dict[str, str]) -> None:
    """In place."""
    for key, text in overrides.items():
        *parents, last = key.split(".")
        node = _walk(config, parents)
        known = _settable(node, parents)
        if last not in known:
            siblings = (".".join([*parents, other]) for other in known)
            hint = nearest(key, [*siblings, *(leaf for leaf, _ in leaves(config))])
            raise UserError(f"unknown key {key!r}.{hint}")
        value = parse_text(text) if key in _TEXT_KEYS else _parse(key, text, known[last])
        node[int(last) if isinstance(node, list) else last] = value


def lookup(config: Config, key: str) -> tuple[Any, Any] | None:
    """The node that has or would have a key, and the value in effect. None if nothing reads that key."""
    *parents, last = key.split(".")
    node = _walk(config, parents)
    known = _settable(node, parents)
    return (node, known[last]) if last in known else None


def _walk(node: Any, path: list[str]) -> Any:
    for name in path:
        node = _children(node).get(name)
    return node


def _children(node: Any) -> dict[str, Any]:
    if isinstance(node, list):
        return {str(index): item for index, item in enumerate(node)}
    return node if isinstance(node, dict) else {}


def _settable(node: Any, path: list[str]) -> dict[str, Any]:
    """What may be set under a node, with the present values: its keys, and its target's other arguments."""
    present = _children(node)
    if "_target_" in present:
        return {name: p.default for name, p in parameters(find_target(present["_target_"])).items()} | present
    settings = SECTIONS.get(".".join(path))
    return (vars(settings()) if settings else {}) | present


def parse_text(text: str) -> str:
    """A path stays as it was typed, apart from the quotes that Detectron2's users put round it."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    return "" if text in ("None", "null") else text


def _parse(key: str, text: str, old: Any) -> Any:
    if text.startswith("${"):
        return text
    if isinstance(old, str) and not old.startswith("${"):
        return parse_text(text)
    try:
        new = _literal(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError):
        new = text
    for kinds, wanted in (
        ((bool,), "True or False"),
        ((int, float), "a number"),
        ((list, tuple), "a list, such as [1,2]"),
        ((dict,), "a group of keys: set one of them"),
    ):
        if type(old) in kinds and type(new) not in kinds and not (new is None and int in kinds):
            raise UserError(f"{key} cannot be {text!r}: it is {wanted}.")
    return new


def _literal(node: ast.expr) -> Any:
    """A Python literal, in which a bare word is a string."""
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id.lower(), node.id)
    if isinstance(node, ast.List | ast.Tuple):
        return [_literal(item) for item in node.elts]
    return ast.literal_eval(node)
