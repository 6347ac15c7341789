"""Detectors and their parts, built on Detectron2."""

from d2necks.modeling.adapter import NeckBackbone
from d2necks.modeling.backbones.resnet import ResNet
from d2necks.modeling.detector import Detector, OneStageDetector, TwoStageDetector
from d2necks.modeling.heads.atss import ATSSHead
from d2necks.modeling.heads.roi import BoxHeads
from d2necks.modeling.heads.rpn import RPN
from d2necks.modeling.necks.fpn import FPN

__all__ = [
    "FPN",
    "RPN",
    "ATSSHead",
    "BoxHeads",
    "Detector",
    "NeckBackbone",
    "OneStageDetector",
    "ResNet",
    "TwoStageDetector",
]
