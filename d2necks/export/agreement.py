"""Checking an ONNX graph against the PyTorch model that it was traced from."""

import copy

import cv2
import numpy as np
import onnx
import torch
from detectron2.structures import Instances
from torch import Tensor

from d2necks.data.shapes import draw_shapes
from d2necks.engine.onnx_model import OnnxDetector
from d2necks.errors import UserError
from d2necks.export.graph import set_threshold
from d2necks.modeling import Detector

SIZES = ((203, 277), (470, 331))
"""Neither is the traced size. They need padding, and their levels have odd sides."""
LEAST_SHARE, LEAST_SHARE_WITH_TIES = 0.9, 0.5
"""Not all, because rounding decides between near-equal scores, in NMS and at the end of the list."""


def _matched(found: Instances, others: Instances) -> Tensor:
    """Which of `found` are in `others`: within 0.05 pixels, a relative 1e-4 in score, and 0.01 in a mask."""
    same = found.pred_classes[:, None] == others.pred_classes
    same &= (found.pred_boxes.tensor[:, None] - others.pred_boxes.tensor).abs().amax(2) <= 0.05
    same &= (found.scores[:, None] - others.scores).abs() <= 1e-4 * others.scores
    if found.has("box_masks"):
        first, second = same.nonzero(as_tuple=True)
        same[first, second] = (found.box_masks[first] - others.box_masks[second]).abs().amax((1, 2)) <= 0.01
    return same.any(1)


def agree(expected: Instances, found: Instances) -> bool:
    """A model that has barely been trained gives many near-ties, so less is asked of those."""
    matched, scores = _matched(expected, found), expected.scores
    tied = ((scores[:, None] - scores).abs() < 1e-5 * scores).sum(1) > 1
    needed = LEAST_SHARE * (~tied).sum() + LEAST_SHARE_WITH_TIES * tied.sum()
    return bool(0 < needed <= matched.sum() and len(found) <= len(expected) / LEAST_SHARE)


def check_agreement(proto: onnx.ModelProto, model: Detector) -> None:
    """With no threshold on the scores, so that there are detections to compare whatever the model knows."""
    proto, model = copy.deepcopy(proto), copy.deepcopy(model)
    set_threshold(proto, 0.0)
    model.scorer.score_threshold = 0.0
    graph = OnnxDetector(proto.SerializeToString())
    for seed, (height, width) in enumerate(SIZES):
        image = cv2.resize(draw_shapes(np.random.default_rng(seed), 400)[0], (width, height))
        inputs = [{"image": torch.from_numpy(image).permute(2, 0, 1), "paste_masks": False}]
        with torch.no_grad():
            expected, found = (detector(inputs)[0]["instances"] for detector in (model, graph))
        if not agree(expected, found):
            raise UserError(
                f"the ONNX graph disagrees with PyTorch at {width}x{height}, so nothing was written."
            )


def check_without_detections(proto: onnx.ModelProto) -> None:
    """Empty tensors are where a graph that is otherwise right fails."""
    proto = copy.deepcopy(proto)
    set_threshold(proto, 1.0)
    OnnxDetector(proto.SerializeToString())([{"image": torch.zeros(3, *SIZES[0], dtype=torch.uint8)}])
