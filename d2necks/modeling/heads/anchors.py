"""Which anchors belong to an image, and which lie in the padding that its batch adds."""

from collections.abc import Sequence

import torch
from torch import Tensor

PAD_MULTIPLE = 32


def padded_size(size: Sequence[int], multiple: int = PAD_MULTIPLE) -> tuple[int, int]:
    """The height and width that an image is padded to when it is alone."""
    height, width = (-(-side // multiple) * multiple for side in size)
    return height, width


def in_own_padding(anchors: Tensor, image_size: Sequence[int]) -> Tensor:
    """Anchors (A, 4), centred on multiples of their stride -> whether the image alone would have each."""
    height, width = padded_size(image_size)
    x, y = torch.round((anchors[:, :2] + anchors[:, 2:]) / 2).unbind(1)
    return (x < width) & (y < height)
