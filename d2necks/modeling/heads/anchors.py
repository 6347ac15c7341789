"""Anchors, and which of them belong to an image rather than to the padding that its batch adds."""

from collections.abc import Sequence

import torch
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.box_regression import Box2BoxTransform
from torch import Tensor

from d2necks.errors import UserError


def padded_size(size: Sequence[int], multiple: int) -> tuple[int, int]:
    """The height and width that an image is padded to when it is alone."""
    height, width = (-(-side // multiple) * multiple for side in size)
    return height, width


def box_coder(stds: Sequence[float]) -> Box2BoxTransform:
    """Deltas in units of `stds`, for x, y, width and height."""
    if len(stds) != 4 or not all(std > 0 for std in stds):
        raise UserError(f"box_stds must be four numbers above 0, but is {list(stds)}.")
    return Box2BoxTransform(weights=tuple(1 / std for std in stds))


class Anchors(DefaultAnchorGenerator):
    """At each position, `octaves` sizes from `scale` strides up, in each ratio of height to width."""

    pad_multiple = 32
    """The detector sets it to its backbone's."""

    def __init__(
        self, strides: Sequence[int], scale: float, aspect_ratios: Sequence[float], octaves: int = 1
    ) -> None:
        super().__init__(
            sizes=[[stride * scale * 2 ** (i / octaves) for i in range(octaves)] for stride in strides],
            aspect_ratios=[list(aspect_ratios)],
            strides=list(strides),
            offset=0.0,
        )

    def generate_cell_anchors(self, sizes: Sequence[float], aspect_ratios: Sequence[float]) -> Tensor:
        """In MMDetection's order and rounding, which settle the many ties between anchors of one area."""
        roots = torch.tensor(aspect_ratios, dtype=torch.float32).sqrt()[:, None]
        sides = torch.tensor(sizes, dtype=torch.float32)
        halves = torch.stack([1 / roots * sides, roots * sides], -1).flatten(0, 1) / 2
        return torch.cat([-halves, halves], 1)

    def counted(self, anchors: Tensor, image_size: Sequence[int]) -> Tensor:
        """Anchors (A, 4) of a batch -> whether the image alone would have each."""
        height, width = padded_size(image_size, self.pad_multiple)
        x, y = torch.round((anchors[:, :2] + anchors[:, 2:]) / 2).unbind(1)
        return (x < width) & (y < height)
