"""Quantising an ONNX graph to 8 bits, on the images that its model was trained on."""

import copy
import logging
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnxruntime import quantization

from d2necks.data.dataset import Dataset, Split
from d2necks.data.mapper import InferenceMapper, read_labelled
from d2necks.engine.evaluate import detect_all, score
from d2necks.engine.hardware import Hardware
from d2necks.engine.onnx_model import INPUT, OnnxDetector
from d2necks.engine.stopping import StopRequest
from d2necks.export.equalising import Stream, equalise, streams

CALIBRATION_IMAGES, TIMED_IMAGES = 64, 20
WEIGHT_STEPS = 64
"""Each side of 0. With all 8 bits, sums of products would overflow on a CPU that has no VNNI."""
_LAST_LAYERS = (
    "cls_score",
    "bbox_pred",
    "centerness",
    "objectness_logits",
    "anchor_deltas",
    "predictor",
    "offset",
)


def _some_inputs(split: Split, mapper: InferenceMapper, count: int) -> Iterator[dict[str, Any]]:
    return (mapper(read_labelled(image)) for image in split.sample(count))


def _feeds(split: Split, mapper: InferenceMapper) -> Iterator[dict[str, np.ndarray]]:
    for x in _some_inputs(split, mapper, CALIBRATION_IMAGES):
        yield {INPUT: np.ascontiguousarray(x["image"].permute(1, 2, 0))}


class _Images(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterator[dict[str, np.ndarray]]) -> None:
        self.feeds = feeds

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def _chosen(proto: onnx.ModelProto, between: list[Stream]) -> list[str]:
    """The convolutions, but not those that give scores or positions, and the nodes that only join them."""
    constants = {tensor.name for tensor in proto.graph.initializer}
    convs = [node for node in proto.graph.node if node.op_type == "Conv" and node.input[1] in constants]
    names = [node.name for node in (*convs, *(node for stream in between for node in stream.joins))]
    return [name for name in names if not any(part in name for part in _LAST_LAYERS)]


def rounded(weight: np.ndarray) -> np.ndarray:
    """A convolution's weights on the quantiser's own grid, so that it keeps them.

    Neighbouring pixels are alike, so what counts most is the sum of a kernel's errors. The taps that were
    nearest to a tie are rounded the other way until that sum is under half a step (Guo et al., 2022).
    """
    step = np.abs(weight).max((1, 2, 3), keepdims=True).clip(min=1e-12) / WEIGHT_STEPS
    exact = (weight / step).reshape(*weight.shape[:2], -1)
    errors = exact.round() - exact
    excess = errors.sum(2, keepdims=True).round()
    rank = np.argsort(np.argsort(-errors * np.sign(excess), 2), 2)
    steps = exact.round() - np.sign(excess) * (rank < np.abs(excess))
    return (steps.reshape(weight.shape) * step).astype(np.float32)


def quantise(proto: onnx.ModelProto, split: Split, mapper: InferenceMapper) -> onnx.ModelProto:
    proto = copy.deepcopy(proto)
    between = streams(proto)
    equalise(proto, between, _feeds(split, mapper))
    chosen = _chosen(proto, between)
    weights = {node.input[1] for node in proto.graph.node if node.op_type == "Conv" and node.name in chosen}
    for tensor in (tensor for tensor in proto.graph.initializer if tensor.name in weights):
        tensor.CopyFrom(numpy_helper.from_array(rounded(numpy_helper.to_array(tensor)), tensor.name))
    logging.disable(logging.WARNING)  # It advises a preparation that a traced graph does not need.
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            onnx.save(proto, source)
            quantization.quantize_static(
                source,
                result,
                _Images(_feeds(split, mapper)),
                nodes_to_quantize=chosen,
                op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
            )
            return onnx.load(result)
    finally:
        logging.disable(logging.NOTSET)


def assess(proto: onnx.ModelProto, dataset: Dataset, mapper: InferenceMapper) -> dict[str, float]:
    """The AP of each task on the val split, and the median "ms" for one image."""
    model: Any = OnnxDetector(proto.SerializeToString())
    hardware = Hardware(torch.device("cpu"), torch.float32)
    found = detect_all(model, dataset.val, mapper, hardware, 0, StopRequest(hardware.device))
    times = []
    for x in _some_inputs(dataset.val, mapper, TIMED_IMAGES):
        start = time.perf_counter()
        model([x | {"paste_masks": False}])
        times.append(time.perf_counter() - start)
    scores = {task: results["AP"] for task, results in score(model, dataset, found).items()}
    return scores | {"ms": 1000 * float(np.median(times))}
