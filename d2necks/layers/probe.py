"""How a stage shows `d2necks report` what it has learned, with no code in its forward pass."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor


class Reading(NamedTuple):
    """Something that a stage computes for each image."""

    title: str
    meaning: str


Record = Callable[[Reading, int, Tensor], None]
"""Takes a level, and one image's map (H, W) on it or its value for each channel (C,)."""


class Probe(NamedTuple):
    """A package lists one for each class of `Stage`, in the dict `PROBES` of its module `probes`."""

    title: str
    changes: slice = slice(None)
    """Which of the neck's levels the rows of `gamma` belong to."""
    attach: Callable[[Any, Sequence[int], Record], None] | None = None
    """Puts hooks on a stage that will be thrown away. It is given the levels that the stage changes."""
