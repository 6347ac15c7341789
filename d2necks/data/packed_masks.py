"""Training masks as the bits of label maps, which are an eighth of the size to transform, send and upload."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import BitMasks
from torch import Tensor

from d2necks.data import masks
from d2necks.data.images import contiguous


class PackedMasks(BitMasks):
    """Mask `i` of `count` is bit `i % 8` of `planes[i // 8]`. It is unpacked on the device that reads it."""

    def __init__(self, planes: Tensor, count: int) -> None:
        self.planes, self.count, self.image_size = planes, count, planes.shape[1:]

    @classmethod
    def of(cls, stored: Sequence[bytes], height: int, width: int, transform: T.Transform) -> Self:
        blank = np.zeros((height, width), np.uint8)
        # Detectron2 pads a label map with 255.
        padding = contiguous(transform.apply_segmentation(blank))
        planes = np.empty((-(-len(stored) // 8), *padding.shape), np.uint8)
        for index, plane in enumerate(planes):
            packed = np.zeros_like(blank, order="F")
            for bit, mask in enumerate(stored[8 * index : 8 * index + 8]):
                packed |= masks.decode(mask, height, width) * np.uint8(1 << bit)
            cv2.subtract(contiguous(transform.apply_segmentation(cv2.transpose(packed.T))), padding, plane)
        return cls(torch.from_numpy(planes), len(stored))

    @cached_property
    def tensor(self) -> Tensor:
        index = torch.arange(self.count, device=self.planes.device)
        return (self.planes[index // 8] & (1 << index % 8).byte()[:, None, None]).bool()

    def __len__(self) -> int:
        return self.count

    def to(self, *args: Any, **kwargs: Any) -> Self:
        return type(self)(self.planes.to(*args, **kwargs), self.count)
