"""FPN and then BFT, for Detectron2's YAML configs. Importing this registers its backbones.

They are `build_resnet_bft_backbone` and `build_swin_bft_backbone`, and each with `build_retinanet_`.
"""

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY

from bft.neck import BFT
from d2necks.engine import yacs
from d2necks.layers import Neck
from d2necks.modeling import FPN


def add_bft_config(cfg: CfgNode) -> None:
    """Adds `MODEL.BFT`, which has BFT's switches in capitals, and `MODEL.SWIN`."""
    yacs.add_section(cfg, "BFT", BFT, "channels", "levels")
    yacs.add_swin_config(cfg)


def _necks(cfg: CfgNode, pyramid: dict[str, Any]) -> list[Neck]:
    fpn = FPN(**pyramid)
    levels = len(fpn.output_strides({str(level): 2**level for level in fpn.levels}))
    return [fpn, BFT(fpn.out_channels, levels, **yacs.arguments(cfg.MODEL.BFT))]


for _builder in yacs.builders("bft", _necks):
    BACKBONE_REGISTRY.register(_builder)
