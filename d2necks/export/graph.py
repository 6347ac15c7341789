"""Tracing a whole detector into an ONNX graph: from a resized image's pixels to its detections."""

import io
import warnings
from typing import Any

import onnx
import torch
from detectron2.structures import ImageList
from torch import Tensor, nn
from torch.nn import functional as F

from d2necks.engine.onnx_model import INPUT, OUTPUTS
from d2necks.errors import UserError
from d2necks.export.stand_ins import StandIns
from d2necks.modeling import Detector

OPSET = 17
TRACED_SIZE = (378, 500)
"""Padded, each level is exactly half of the one before, and no two sides are equal."""
THRESHOLD = "score_threshold"


class _Graph(nn.Module):
    score_threshold: Tensor

    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model
        # As a named tensor, it can be changed in the finished graph.
        self.register_buffer(THRESHOLD, torch.tensor(float(model.scorer.score_threshold)))

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        model, (height, width, _), multiple = self.model, image.shape, self.model.backbone.size_divisibility
        pixels = (image.float().permute(2, 0, 1)[None] - model.pixel_mean) / model.pixel_std
        right, below = ((multiple - side % multiple) % multiple for side in (width, height))
        padded = F.pad(pixels, (0, right, 0, below))
        scorer: Any = model.scorer
        plain, scorer.score_threshold = scorer.score_threshold, self.score_threshold
        try:
            with StandIns():
                features = model.features(padded)
                (found,) = model.find(ImageList(padded, [(height, width)]), features)
        finally:
            scorer.score_threshold = plain
        masks = [found.pred_masks[:, 0]] if model.masks else []
        return found.pred_boxes.tensor, found.scores, found.pred_classes, *masks


def trace(model: Detector) -> onnx.ModelProto:
    """torch's older, tracing exporter is used, as Detectron2's heads are written for it."""
    names, stream = OUTPUTS[: 3 + model.masks], io.BytesIO()
    image = torch.randint(
        256, (*TRACED_SIZE, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    graph = _Graph(model).eval()
    threshold = graph.score_threshold.clone()
    graph.score_threshold.fill_(-1.0)  # With no detection, the trace would take the shortcuts for that.
    torch._C._jit_set_onnx_log_enabled(False)  # On a failure it would print the whole graph.
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                graph,
                (image,),
                stream,  # type: ignore[arg-type]
                input_names=[INPUT],
                output_names=list(names),
                dynamic_axes={INPUT: {0: "height", 1: "width"}} | {name: {0: "detections"} for name in names},
                opset_version=OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        raise UserError(f"this model cannot be exported to ONNX: {str(error).splitlines()[0]}") from error
    proto = onnx.load_from_string(stream.getvalue())
    if custom := {node.op_type for node in proto.graph.node if node.domain}:
        raise UserError(f"this model needs operators that are not in standard ONNX: {sorted(custom)}.")
    set_threshold(proto, float(threshold))
    return proto


def set_threshold(proto: onnx.ModelProto, value: float) -> None:
    (tensor,) = (tensor for tensor in proto.graph.initializer if tensor.name == THRESHOLD)
    tensor.CopyFrom(onnx.helper.make_tensor(THRESHOLD, onnx.TensorProto.FLOAT, [], [value]))
