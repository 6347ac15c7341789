"""A neck's values for each channel as strips of colour, and its maps over the images."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image

from d2necks.evaluation.neck_probe import StageView
from d2necks.evaluation.pages.rendering import picture_address

SIDE = 320
SIGNED, PLAIN = "RdBu_r", "viridis"


class Sample(NamedTuple):
    file: str
    pixels: np.ndarray
    """RGB (H, W, 3), as the model saw it before padding."""


def _coloured(values: np.ndarray, low: float, high: float, scale: str) -> Image.Image:
    shares = (values - low) / (high - low) if high > low else np.full_like(values, 0.5)
    return Image.fromarray(np.ascontiguousarray(colormaps[scale](shares, bytes=True)[..., :3]))


def _legend(scale: str) -> str:
    return picture_address(_coloured(np.linspace(0, 1, 64)[None], 0, 1, scale), "png")


def _strips(rows: Mapping[str, np.ndarray], reach: float, signed: bool) -> dict[str, Any]:
    """Each row is (lines, channels)."""
    low, scale = (-reach, SIGNED) if signed else (0.0, PLAIN)
    return {
        "low": low,
        "high": reach,
        "legend": _legend(scale),
        "rows": [
            {
                "level": level,
                "address": picture_address(_coloured(values, low, reach, scale), "png"),
                "mean": float(np.abs(values).mean()),
                "least": float(values.min()),
                "most": float(values.max()),
            }
            for level, values in rows.items()
        ],
    }


def _small(sample: Sample) -> Image.Image:
    picture = Image.fromarray(np.ascontiguousarray(sample.pixels))
    picture.thumbnail((SIDE, SIDE))
    return picture


def _within(values: np.ndarray, level: int, sample: Sample) -> np.ndarray:
    """Without the cells that hold only padding."""
    rows, columns = (-(-side // 2**level) for side in sample.pixels.shape[:2])
    return values[:rows, :columns]


def overlay(values: np.ndarray, level: int, sample: Sample, low: float, high: float) -> Image.Image:
    """Each of a map's cells lies on the pixels that it stands for."""
    picture, (height, width) = _small(sample), sample.pixels.shape[:2]
    extent = (0, 0, min(width / 2**level, values.shape[1]), min(height / 2**level, values.shape[0]))
    colours = _coloured(values, low, high, PLAIN).resize(picture.size, Image.Resampling.NEAREST, extent)
    return Image.blend(picture.convert("L").convert("RGB"), colours, 0.68)


def _maps(levels: Mapping[int, list[np.ndarray]], samples: Sequence[Sample]) -> list[dict[str, Any]]:
    """A level's colours span its values on all the images."""
    columns = []
    for level, padded in sorted(levels.items()):
        pairs = [(_within(x, level, sample), sample) for x, sample in zip(padded, samples, strict=True)]
        low, high = float(min(x.min() for x, _ in pairs)), float(max(x.max() for x, _ in pairs))
        addresses = [picture_address(overlay(x, level, sample, low, high)) for x, sample in pairs]
        columns.append({"level": f"P{level}", "low": low, "high": high, "addresses": addresses})
    return columns


def _stage(view: StageView, samples: Sequence[Sample], reach: float) -> dict[str, Any]:
    strips, maps = {}, {}
    for reading, levels in view.readings.items():
        if next(iter(levels.values()))[0].ndim == 2:
            maps[reading] = _maps(levels, samples)
        else:
            rows = {f"P{level}": np.stack(values) for level, values in sorted(levels.items())}
            most = max(1.0, *(float(np.abs(x).max()) for x in rows.values()))
            strips[reading] = _strips(rows, most, signed=any((x < 0).any() for x in rows.values()))
    gamma = _strips({level: row[None] for level, row in view.gamma.items()}, reach, signed=True)
    return {"title": view.title, "gamma": gamma, "strips": strips, "maps": maps}


def neck_section(views: Sequence[StageView], samples: Sequence[Sample]) -> dict[str, Any]:
    """All stages' `gamma` share one scale, so that they can be compared."""
    reach = max((float(np.abs(row).max()) for view in views for row in view.gamma.values()), default=0.0)
    return {
        "stages": [_stage(view, samples, reach) for view in views],
        "samples": [{"file": sample.file, "address": picture_address(_small(sample))} for sample in samples],
        "legend": _legend(PLAIN),
    }
