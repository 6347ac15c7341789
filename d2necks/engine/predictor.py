"""Detections from a checkpoint or a run folder."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import overload

import numpy as np
import torch
from detectron2.structures import Instances
from PIL import Image, ImageOps

from d2necks.data.images import read_image, to_8_bits
from d2necks.engine.checkpoint import Checkpoint, find_checkpoint
from d2necks.engine.hardware import Hardware
from d2necks.engine.noise import silence_known_noise
from d2necks.engine.settings import DataSettings
from d2necks.engine.targets import build, vet_targets
from d2necks.engine.weights import load_exactly
from d2necks.errors import UserError

Picture = str | PathLike[str] | np.ndarray | Image.Image


class Predictor:
    """`Predictor("output/demo")(["a.jpg", "b.jpg"])` gives one Detectron2 `Instances` for each image.

    Each has `pred_boxes` (x0, y0, x1, y1, in the image's pixels), `scores`, and `pred_classes`, which index
    `class_names`. A model with masks adds `pred_masks` (D, H, W). They are on the CPU, best first.
    One image that is not in a list gives one `Instances`.
    An image is a path, a PIL image, or a uint8 array (H, W, 3) in RGB order.

    Args:
        model: a checkpoint or a run folder.
        device, precision: chosen from the hardware unless they are given.
        trust: packages of your own, whose code the checkpoint's config may run.
    """

    def __init__(
        self,
        model: str | Path,
        device: str | torch.device | None = None,
        precision: str = "auto",
        trust: Sequence[str] = (),
    ) -> None:
        silence_known_noise()
        file = find_checkpoint(model)
        checkpoint = Checkpoint.read(file)
        vet_targets(checkpoint.config["model"], file, trust)
        with torch.random.fork_rng(devices=[]):
            detector = build(checkpoint.config["model"], "model")
        load_exactly(detector, checkpoint.model, file)
        self.hardware = Hardware.choose(precision, device)
        self.model = self.hardware.place(detector).eval()
        self.mapper = DataSettings(**checkpoint.config["data"]).inference_mapper
        self.class_names = checkpoint.class_names
        self.category_ids = checkpoint.category_ids

    @overload
    def __call__(self, images: Picture) -> Instances: ...
    @overload
    def __call__(self, images: Iterable[Picture]) -> list[Instances]: ...
    def __call__(self, images: Picture | Iterable[Picture]) -> Instances | list[Instances]:
        if isinstance(images, Iterable) and not isinstance(images, str | PathLike | np.ndarray | Image.Image):
            return [self._detect(image) for image in images]
        return self._detect(images)

    def _detect(self, image: Picture) -> Instances:
        inputs = [self.mapper(_pixels(image))]
        with torch.no_grad(), self.hardware.autocast():
            return self.model(inputs)[0]["instances"].to("cpu")


def _pixels(image: Picture) -> np.ndarray:
    if isinstance(image, str | PathLike):
        return read_image(Path(image).expanduser())
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):  # Converting would clip it to white.
            upright = Image.fromarray(to_8_bits(np.asarray(upright)))
        return np.asarray(upright.convert("RGB"))
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
        return image
    found = f"{image.dtype} {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
    raise UserError(f"an image must be a path, a PIL image or a uint8 RGB array (H, W, 3), but is {found}.")
