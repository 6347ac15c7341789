"""Detections from a run folder, a checkpoint or an export."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from detectron2.structures import Instances
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import Parameter, init
from torch.overrides import TorchFunctionMode
from tqdm import tqdm

from d2necks.data.images import to_8_bits
from d2necks.data.mapper import InferenceMapper
from d2necks.data.media import Frames, absolute, find_media, is_video
from d2necks.data.problems import FileError
from d2necks.engine.checkpoint import Checkpoint, find_checkpoint
from d2necks.engine.graphs import replay_as_graphs
from d2necks.engine.hardware import Hardware, keep_freed_memory
from d2necks.engine.noise import silence_known_noise
from d2necks.engine.onnx_model import OnnxDetector
from d2necks.engine.settings import DataSettings
from d2necks.engine.targets import build, vet_targets
from d2necks.engine.tiles import detect_in_tiles
from d2necks.engine.weights import load_exactly
from d2necks.errors import UserError
from d2necks.evaluation.pasting import with_pred_masks
from d2necks.modeling import Detector

Input = str | PathLike[str] | np.ndarray | Image.Image


class Result(NamedTuple):
    file: Path | None
    frame: int | None
    """Of a video, from 0."""
    image: np.ndarray
    """RGB (H, W, 3)."""
    instances: Instances


class _Undrawn(TorchFunctionMode):
    """Skips the drawing of random weights that are about to be replaced."""

    DRAWS = (Tensor.normal_, Tensor.uniform_, init.normal_, init.uniform_, init.kaiming_uniform_)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self.DRAWS and isinstance(target := args[0] if args else kwargs["tensor"], Parameter):
            return target
        return func(*args, **(kwargs or {}))


def build_trained(checkpoint: Checkpoint, file: Path, trust: Sequence[str]) -> Detector:
    silence_known_noise()
    vet_targets(checkpoint.config["model"], file, trust)
    with torch.random.fork_rng(devices=[]), _Undrawn():
        detector = build(checkpoint.config["model"], "model")
    load_exactly(detector, checkpoint.model, file)
    return detector.eval()


def _is_one_image(inputs: object) -> bool:
    if isinstance(inputs, str | PathLike):
        return absolute(Path(inputs)).is_file() and not is_video(Path(inputs))
    return isinstance(inputs, np.ndarray | Image.Image)


class Predictor:
    """`Predictor("output/demo")(["a.jpg", "b.jpg"])` gives one Detectron2 `Instances` for each image.

    Each has `pred_boxes` (x0, y0, x1, y1, in the image's pixels), `scores`, and `pred_classes`, which index
    `class_names`. A model with masks adds `pred_masks` (D, H, W). They are on the CPU, best first.

    An input is an image's path, a PIL image or a uint8 array (H, W, 3), and alone gives one `Instances`.
    It may also be a video, a folder or a glob, which gives a list.

    Args:
        model: a run folder, a checkpoint, or any export.
        device, precision: chosen from the hardware unless they are given. An ONNX graph runs on the CPU,
            unless `device` is a GPU, and has its own precision.
        trust: packages of your own, whose code the checkpoint's config may run.
        channel_order: of arrays: 'RGB', or 'BGR' as OpenCV has them.
        tile: also look at each overlapping tile of this many pixels a side.
        cuda_graphs: on a GPU, record the work for image sizes that recur. It is faster, and holds memory.
    """

    def __init__(
        self,
        model: str | Path,
        device: str | torch.device | None = None,
        precision: str = "auto",
        trust: Sequence[str] = (),
        *,
        channel_order: str = "RGB",
        tile: int | None = None,
        cuda_graphs: bool = True,
    ) -> None:
        if channel_order not in ("RGB", "BGR"):
            raise UserError(f"channel_order must be 'RGB' or 'BGR', but is {channel_order!r}.")
        if tile is not None and tile < 32:
            raise UserError(f"a tile must have at least 32 pixels a side, but has {tile}.")
        self.channel_order, self.tile = channel_order, tile
        file = find_checkpoint(model)
        self.model: torch.nn.Module
        if file.suffix.lower() == ".onnx":
            if Hardware.choose(precision, "cpu").dtype != torch.float32 and precision != "auto":
                raise UserError(f"an ONNX graph has its own precision, so it cannot run in {precision}.")
            silence_known_noise()
            self.hardware = Hardware.choose("fp32", device or "cpu")
            self.model = graph = OnnxDetector(file, self.hardware.device)
            self.class_names, self.category_ids, size = graph.described()
            self.mapper = InferenceMapper(size)
        else:
            checkpoint = Checkpoint.read(file)
            self.hardware = Hardware.choose(precision, device)
            if self.hardware.device.type == "cpu":
                keep_freed_memory(2**30)
            self.model = detector = self.hardware.place(build_trained(checkpoint, file, trust))
            if cuda_graphs:
                replay_as_graphs(detector)
            self.class_names, self.category_ids = checkpoint.class_names, checkpoint.category_ids
            self.mapper = DataSettings(**checkpoint.config["data"]).inference_mapper

    def __call__(self, inputs: Input | Iterable[Input]) -> Any:
        """In a list, a file that cannot be read is named in a warning, and has None in its place."""
        if _is_one_image(inputs):
            return with_pred_masks(self.detect(next(self._images(inputs))[2]))
        return [result and result.instances for result in self._results(inputs)]

    def stream(self, inputs: Input | Iterable[Input]) -> Iterator[Result]:
        """One image or frame at a time, in constant memory. An unreadable file gives only a warning."""
        return filter(None, self._results(inputs))

    def _results(self, inputs: Any) -> Iterator[Result | None]:
        alone = isinstance(inputs, str | PathLike | np.ndarray | Image.Image) or not isinstance(
            inputs, Iterable
        )
        with tqdm(unit="image", delay=2, leave=False, disable=None) as bar:
            for given in [inputs] if alone else inputs:
                for item in (
                    find_media([Path(given)]).values() if isinstance(given, str | PathLike) else [given]
                ):
                    try:
                        for file, frame, image in self._images(item):
                            yield Result(file, frame, image, with_pred_masks(self.detect(image)))
                            bar.update()
                    except FileError as error:
                        warnings.warn(f"{error} What cannot be read is skipped.", stacklevel=3)
                        yield None

    def detect(self, image: np.ndarray) -> Instances:
        """For one RGB image. Masks stay small: `box_masks` has each one's probabilities within its box."""
        return (
            detect_in_tiles(image, self.tile, self._detect_whole) if self.tile else self._detect_whole(image)
        )

    def _detect_whole(self, image: np.ndarray) -> Instances:
        inputs = [self.mapper(image) | {"paste_masks": False}]
        with torch.no_grad(), self.hardware.autocast():
            return self.model(inputs)[0]["instances"].to("cpu")

    def _images(self, item: Any) -> Iterator[tuple[Path | None, int | None, np.ndarray]]:
        if isinstance(item, str | PathLike):
            file = absolute(Path(item))
            for index, image in enumerate(Frames(file)):
                yield file, index if is_video(file) else None, image
        elif isinstance(item, Image.Image):
            upright = ImageOps.exif_transpose(item)
            if upright.mode.startswith("I"):  # Converting would clip it to white.
                upright = Image.fromarray(to_8_bits(np.asarray(upright).clip(0, 2**16 - 1)))
            yield None, None, np.asarray(upright.convert("RGB"))
        elif isinstance(item, np.ndarray) and item.dtype == np.uint8 and item.shape[2:] == (3,) and item.size:
            yield None, None, cv2.cvtColor(item, cv2.COLOR_BGR2RGB) if self.channel_order == "BGR" else item
        else:
            found = f"{item.dtype} {item.shape}" if isinstance(item, np.ndarray) else type(item).__name__
            raise UserError(
                f"an image must be a path, a PIL image or a uint8 {self.channel_order} array (H, W, 3), "
                f"but is {found}."
            )
