"""`key=value` from the command line. Unlike Detectron2's, a key that nothing reads is refused."""

import ast
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from d2necks.engine.config import Config, leaves
from d2necks.engine.settings import SECTIONS
from d2necks.engine.targets import find_target, is_own, parameters
from d2necks.errors import UserError, nearest, some

_WORDS = {"none": None, "null": None, "true": True, "false": False}
_OPEN = ("model.", "optimizer.", "data.augmentations.")
"""Where a key may be added. Elsewhere the settings are fixed, and nothing would read one."""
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


def data_overrides(overrides: Iterable[str], source: type) -> dict[str, str]:
    """For a command that reads only the keys under `data` that are fields of `source`."""
    pairs, known = split_overrides(overrides), [f"data.{field.name}" for field in fields(source)]
    for key in pairs.keys() - set(known):
        raise UserError(f"this command does not read the key {key!r}.{nearest(key, known)}")
    return pairs


def apply_overrides(config: Config, overrides: dict[str, str]) -> None:
    """In place. `+key` adds a key that is not there, or an item to the end of a list."""
    for key, text in overrides.items():
        if key.startswith("+"):
            _add(config, key[1:], text)
            continue
        *parents, last = key.split(".")
        node = _walk(config, parents)
        known = _settable(node, parents)
        if last not in known:
            siblings = (".".join([*parents, other]) for other in known)
            hint = nearest(key, [*siblings, *(leaf for leaf, _ in leaves(config))])
            adding = (
                f" To add it, write +{key}=..."
                if isinstance(node, dict | list) and key.startswith(_OPEN)
                else ""
            )
            raise UserError(f"unknown key {key!r}.{hint}{adding}")
        value = parse_text(text) if key in _TEXT_KEYS else _parse(key, text, known[last])
        node[int(last) if isinstance(node, list) else last] = value


def _add(config: Config, key: str, text: str) -> None:
    *parents, last = key.split(".")
    node = _walk(config, parents)
    if last in _settable(node, parents):
        apply_overrides(config, {key: text})
    elif isinstance(node, list) and last == str(len(node)):
        node.append(_parse(key, text, None))
    elif isinstance(node, dict) and key.startswith(_OPEN):
        node[last] = _parse(key, text, None)
    elif isinstance(node, list):
        raise UserError(f"cannot add {key}: the next item of that list is number {len(node)}.")
    else:
        raise UserError(f"cannot add {key}: nothing would read it. A key can be added within {some(_OPEN)}")


def lookup(config: Config, key: str, trusted: bool = True) -> tuple[Any, Any] | None:
    """The node that has or would have a key, and the value in effect. None if nothing reads that key.

    Finding a default imports the node's target, so in a config that is not `trusted` only ours are looked at.
    """
    *parents, last = key.split(".")
    node = _walk(config, parents)
    known = _children(node)
    known = _settable(node, parents) if trusted or is_own(known.get("_target_")) else known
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
    """A Python literal, in which a bare word or a dotted name is a string."""
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id.lower(), node.id)
    if isinstance(node, ast.List | ast.Tuple):
        return [_literal(item) for item in node.elts]
    if isinstance(node, ast.Dict) and all(node.keys):
        return {
            _literal(key): _literal(item) for key, item in zip(node.keys, node.values, strict=True) if key
        }
    if isinstance(node, ast.Attribute):
        return ast.unparse(node)
    return ast.literal_eval(node)
