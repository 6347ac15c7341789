"""Blocks that necks share. They need only torch."""

from d2necks.layers.neck import Neck, Refiner
from d2necks.layers.norm import build_norm
from d2necks.layers.ops import at_least_float32, full_precision, resize_like
from d2necks.layers.pyramid import Pyramid, top_down_sum, xavier_conv
from d2necks.layers.stage import Stage
from d2necks.layers.taps import TAPS, tap_positions

__all__ = [
    "TAPS",
    "Neck",
    "Pyramid",
    "Refiner",
    "Stage",
    "at_least_float32",
    "build_norm",
    "full_precision",
    "resize_like",
    "tap_positions",
    "top_down_sum",
    "xavier_conv",
]
