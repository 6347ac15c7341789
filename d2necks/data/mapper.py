"""From a labelled image to the dict that a Detectron2 model takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances

from d2necks.data.augmentations import Resize
from d2necks.data.dataset import LabelledImage, trainable
from d2necks.data.images import read_image
from d2necks.errors import UserError

MIN_VISIBLE = 0.25
"""A box of which a crop leaves less than this share is dropped."""


def _tensor(image: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(image)).permute(2, 0, 1)


def read_labelled(labelled: LabelledImage) -> np.ndarray:
    image = read_image(labelled.file)
    if image.shape[:2] != (labelled.height, labelled.width):
        raise UserError(f"{labelled.file} does not decode to the size in its header. Save it again.")
    return image


def inference_input(image: np.ndarray, resize: Resize) -> dict[str, Any]:
    """An RGB image (H, W, 3) -> an input whose detections come back in that image's pixels."""
    resized = resize.get_transform(image).apply_image(image)
    return {"image": _tensor(resized), "height": image.shape[0], "width": image.shape[1]}


def training_input(labelled: LabelledImage, augmentations: Sequence[T.Augmentation]) -> dict[str, Any]:
    """Draws from NumPy's global generator, as Detectron2's augmentations do."""
    objects = labelled.objects[trainable(labelled.objects)]
    corners = np.concatenate([objects["box"][:, :2], objects["box"][:, :2] + objects["box"][:, 2:]], 1)
    sample = T.AugInput(read_labelled(labelled), boxes=corners.clip(0, [labelled.width, labelled.height] * 2))
    T.AugmentationList(list(augmentations))(sample)

    size = sample.image.shape[:2]
    boxes = Boxes(torch.as_tensor(sample.boxes, dtype=torch.float32))
    whole = boxes.area()
    boxes.clip(size)
    keep = boxes.nonempty(threshold=0.01) & (boxes.area() >= MIN_VISIBLE * whole)
    classes = torch.tensor(objects["label"].tolist(), dtype=torch.int64)
    instances = Instances(size, gt_boxes=boxes[keep], gt_classes=classes[keep])
    return {"image": _tensor(sample.image), "instances": instances, "file_name": labelled.file}
