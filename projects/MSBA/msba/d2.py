"""MSBA for Detectron2's YAML configs. Importing this registers its backbones.

They are `build_resnet_msba_backbone` and `build_swin_msba_backbone`, and each with `build_retinanet_`.
"""

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY

from d2necks.engine import yacs
from d2necks.layers import Neck
from msba.neck import MSBA


def add_msba_config(cfg: CfgNode) -> None:
    """Adds `MODEL.MSBA`, which has MSBA's switches in capitals, and `MODEL.SWIN`."""
    yacs.add_section(cfg, "MSBA", MSBA, "out_channels", "first_level", "extra_levels")
    yacs.add_swin_config(cfg)


def _necks(cfg: CfgNode, pyramid: dict[str, Any]) -> list[Neck]:
    return [MSBA(**pyramid, **yacs.arguments(cfg.MODEL.MSBA))]


for _builder in yacs.builders("msba", _necks):
    BACKBONE_REGISTRY.register(_builder)
