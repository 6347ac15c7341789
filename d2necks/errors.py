"""The ways in which a command ends early with one line, and helpers for writing that line."""

import difflib
from collections.abc import Iterable

HOW_TO_GET = {
    "detectron2": "Detectron2 is not installed, and PyPI does not have it. "
    "Use `make env` in a checkout of d2necks, "
    "or `pip install --no-build-isolation git+https://github.com/facebookresearch/detectron2.git`.",
    **dict.fromkeys(("onnx", "onnxruntime"), "ONNX needs two more packages: `pip install onnx onnxruntime`."),
}
"""For each module that d2necks may be installed without."""


class UserError(ValueError):
    """Names the thing, the cause and the way out. Commands print it as one line, with no traceback."""


class Stopped(Exception):
    """A run was asked to stop, and has saved its work."""


def some(items: Iterable[object], limit: int = 3) -> str:
    """The first few items, for a message: 'a, b, c and 4 more'."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def nearest(wrong: str, known: Iterable[str]) -> str:
    """The end of a message, if something known is close: " Did you mean 'x'?"."""
    close = difflib.get_close_matches(wrong, [name for name in known if name != wrong], n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
