"""An exported ONNX graph, run by ONNX Runtime behind the interface of a `Detector`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from torch import nn

from d2necks.errors import UserError
from d2necks.modeling.detector import Inputs, in_own_pixels

INPUT, OUTPUTS = "image", ("boxes", "scores", "classes", "masks")
FORMAT_VERSION = 1


class OnnxDetector(nn.Module):
    """`about` has the graph's metadata: see docs/export.md."""

    def __init__(self, model: Path | bytes, device: torch.device | None = None) -> None:
        import onnxruntime

        super().__init__()
        source = model if isinstance(model, Path) else "the ONNX graph"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        providers: list[Any] = ["CPUExecutionProvider"]
        if device and device.type == "cuda":
            if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
                raise UserError("this ONNX Runtime has no CUDA. Install onnxruntime-gpu, or use the CPU.")
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0}))
        try:
            self.session = onnxruntime.InferenceSession(model, options, providers)
        except Exception as error:  # Its errors have no base class of their own.
            cause = str(error).rpartition(" : ")[2].splitlines()[0][:200]
            raise UserError(
                f"cannot load {source}: it is damaged, or not an ONNX model ({cause})."
            ) from error
        self.source, stored = source, self.session.get_modelmeta().custom_metadata_map
        try:
            self.about = (
                {key: json.loads(text) for key, text in stored.items()} if "d2necks_format" in stored else {}
            )
        except ValueError as error:
            raise UserError(f"the metadata of {source} is damaged.") from error
        self.masks = len(self.session.get_outputs()) == len(OUTPUTS)
        self.max_detections = self.about.get("max_detections")

    def described(self) -> tuple[list[str], list[int], list[int]]:
        """The class names, their ids in the labels, and the test size."""
        keys = ("class_names", "category_ids", "test_size")
        if self.about.get("d2necks_format", FORMAT_VERSION) != FORMAT_VERSION:
            raise UserError(f"{self.source} is from a later d2necks. Upgrade to read it.")
        if not all(isinstance(self.about.get(key), list) for key in keys):
            raise UserError(f"{self.source} was not exported by d2necks: it has no class names or test size.")
        return self.about[keys[0]], self.about[keys[1]], self.about[keys[2]]

    def forward(self, inputs: Inputs) -> list[dict[str, Instances]]:
        return [{"instances": in_own_pixels(self._detect(x["image"]), x)} for x in inputs]

    def _detect(self, image: torch.Tensor) -> Instances:
        try:
            outputs = self.session.run(None, {INPUT: np.ascontiguousarray(image.permute(1, 2, 0))})
        except Exception as error:
            raise UserError(f"{self.source} fails on an image of {list(image.shape[1:])}: {error}") from error
        boxes, scores, classes, *masks = map(torch.from_numpy, outputs)
        found = Instances(
            tuple(image.shape[1:]), pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes
        )
        if masks:
            found.pred_masks = masks[0][:, None]
        return found
