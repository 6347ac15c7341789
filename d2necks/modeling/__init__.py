"""Detectors and their parts, built on Detectron2."""

from d2necks.modeling.adapter import NeckBackbone
from d2necks.modeling.backbones.pvt import PVT
from d2necks.modeling.backbones.resnet import ResNet
from d2necks.modeling.backbones.swin import Swin
from d2necks.modeling.backbones.timm_models import TimmBackbone
from d2necks.modeling.detector import Detector, OneStageDetector, TwoStageDetector
from d2necks.modeling.heads.atss import ATSSHead
from d2necks.modeling.heads.cascade import CascadeHeads
from d2necks.modeling.heads.free_anchor import FreeAnchorHead
from d2necks.modeling.heads.retinanet import RetinaNetHead
from d2necks.modeling.heads.roi import BoxHeads
from d2necks.modeling.heads.rpn import RPN
from d2necks.modeling.necks.bfp import BFP
from d2necks.modeling.necks.dyhead import DyHead
from d2necks.modeling.necks.fpn import FPN
from d2necks.modeling.necks.hrfpn import HRFPN
from d2necks.modeling.necks.nasfpn import NASFPN
from d2necks.modeling.necks.pafpn import PAFPN
from d2necks.modeling.necks.pconv import PConv

__all__ = [
    "BFP",
    "FPN",
    "HRFPN",
    "NASFPN",
    "PAFPN",
    "PVT",
    "RPN",
    "ATSSHead",
    "BoxHeads",
    "CascadeHeads",
    "Detector",
    "DyHead",
    "FreeAnchorHead",
    "NeckBackbone",
    "OneStageDetector",
    "PConv",
    "ResNet",
    "RetinaNetHead",
    "Swin",
    "TimmBackbone",
    "TwoStageDetector",
]
