"""From a labelled image to the dict that a Detectron2 model takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances

from d2necks.data.augmentations import Resize, first_shrink
from d2necks.data.dataset import LabelledImage, trainable
from d2necks.data.images import contiguous, read_image
from d2necks.data.kept import Kept
from d2necks.data.packed_masks import PackedMasks
from d2necks.data.semantic import SemanticMaps
from d2necks.errors import UserError


def _tensor(image: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(contiguous(image)).permute(2, 0, 1)


def read_labelled(labelled: LabelledImage) -> np.ndarray:
    image = read_image(labelled.file, labelled.ignore_exif)
    if image.shape[:2] != (labelled.height, labelled.width):
        raise UserError(f"{labelled.file} does not decode to the size in its header. Save it again.")
    return image


@dataclass(frozen=True)
class InferenceMapper:
    """An RGB image (H, W, 3) -> an input whose detections come back in that image's pixels.

    A size is a short and a long side. One of `more_sizes` may go on with the least and the most side of a box
    that is kept from it.
    """

    size: Sequence[int]
    more_sizes: Sequence[Sequence[int]] = ()
    flip: bool = False
    vote: bool = False

    def __call__(self, image: np.ndarray) -> dict[str, Any]:
        views = []
        for short, long, *sides in (self.size, *self.more_sizes):
            resized = _tensor(Resize(short, long).get_transform(image).apply_image(image))
            views += [
                {
                    "image": resized.flip(2) if flipped else resized,
                    "flipped": flipped,
                    "sides": sides or (0, math.inf),
                }
                for flipped in (False, True)[: 1 + self.flip]
            ]
        several = {"views": views, "vote": self.vote} if len(views) > 1 else {}
        return {"image": views[0]["image"], "height": image.shape[0], "width": image.shape[1], **several}


@dataclass(frozen=True)
class TrainingMapper:
    """Draws from NumPy's global generator, as Detectron2's augmentations do.

    A box of which a crop leaves less than the share `min_visible` is dropped. A large photo is first shrunk,
    and that copy is `kept` if there is room.
    """

    augmentations: Sequence[T.Augmentation]
    min_visible: float = 0.25
    semantic: SemanticMaps | None = None
    kept: Kept = field(default_factory=Kept)

    def __call__(self, labelled: LabelledImage) -> dict[str, Any]:
        used = trainable(labelled.objects)
        objects = labelled.objects[used]
        corners = np.concatenate([objects["box"][:, :2], objects["box"][:, :2] + objects["box"][:, 2:]], 1)
        corners = corners.clip(0, [labelled.width, labelled.height] * 2)
        labels = self.semantic.read(labelled) if self.semantic else None
        if shrink := first_shrink(self.augmentations, (labelled.height, labelled.width)):
            image = self.kept.get(
                ("train", labelled.file),
                lambda: shrink.apply_image(read_labelled(labelled)),
                lambda x: x.nbytes,
            )
            labels = None if labels is None else shrink.apply_segmentation(labels)
            sample = T.AugInput(image, boxes=shrink.apply_box(corners), sem_seg=labels)
        else:
            sample = T.AugInput(read_labelled(labelled), boxes=corners, sem_seg=labels)
        transform, visible = T.TransformList([shrink] if shrink else []), np.ones(len(objects))
        for augmentation in self.augmentations:
            transform += T.AugmentationList([augmentation])(sample)
            # After each one, or padding would give a box back what a crop took.
            whole = _areas(sample.boxes)
            sample.boxes = sample.boxes.clip(0, sample.image.shape[1::-1] * 2)
            visible *= _areas(sample.boxes) / whole.clip(min=1e-9)

        size = sample.image.shape[:2]
        boxes = sample.boxes.astype(np.float32)
        keep = (boxes[:, 2:] - boxes[:, :2] > 0.01).all(1) & (visible >= self.min_visible)
        instances = Instances(size, gt_boxes=Boxes(torch.from_numpy(boxes[keep])))
        instances.gt_classes = torch.from_numpy(objects["label"][keep].copy())
        if labelled.masks is not None:
            stored = list(compress(compress(labelled.masks, used), keep))
            instances.gt_masks = PackedMasks.of(stored, labelled.height, labelled.width, transform)
        x = {"image": _tensor(sample.image), "instances": instances, "file_name": labelled.file}
        return x | ({"sem_seg": torch.from_numpy(sample.sem_seg.copy())} if self.semantic else {})


def _areas(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2:] - corners[:, :2]).prod(1)
