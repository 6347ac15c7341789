"""The look of every chart, and its way into a page."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from d2necks.evaluation.pages.rendering import data_address

INK, GREY = "#1c2430", "#667085"
COLOURS = ("#0b6bcb", "#d9630b", "#0f8a5f", "#a23fa8", "#c2334d", "#8a6d00", "#1295a8", "#5b55d6")
_STYLE: dict[str, Any] = {
    "text.parse_math": False,
    # The browser sets the text, in whichever font has its letters.
    "svg.fonttype": "none",
    "svg.hashsalt": "d2necks",
    "font.size": 9.5,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5cbd6",
    "axes.labelcolor": INK,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#eceff4",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "text.color": INK,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}


@contextmanager
def chart(x: str, y: str, height: float = 3.3) -> Iterator[Axes]:
    """Axes with these labels, which a user's matplotlibrc does not change. Call `address` within it."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((5.4, height), layout="constrained").add_subplot(xlabel=x, ylabel=y)


def address(axes: Axes) -> str:
    stream, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(stream, format="svg", metadata={"Date": None})
    return data_address(stream.getvalue(), "svg+xml")
