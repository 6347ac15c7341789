"""Backbones from Detectron2's YAML configs, for the registry builders in `msba.d2` and `bft.d2`."""

from collections.abc import Callable
from typing import Any

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone, build_resnet_backbone

from d2necks.engine.targets import parameters
from d2necks.engine.weights import load_classifier, read_weights
from d2necks.errors import UserError
from d2necks.layers import Neck
from d2necks.modeling import NeckBackbone, Swin

MakeNecks = Callable[[CfgNode, dict[str, Any]], list[Neck]]
"""From the config and the arguments of a `Pyramid`."""


def add_section(cfg: CfgNode, name: str, target: type, *left_out: str) -> None:
    """`MODEL.<name>` gets each argument of `target` that has a default, in capitals."""
    defaults = {key: p.default for key, p in parameters(target).items() if p.default is not p.empty}
    section = {key.upper(): value for key, value in defaults.items() if key not in left_out}
    cfg.MODEL.setdefault(name, CfgNode(section))


def arguments(section: CfgNode) -> dict[str, Any]:
    return {key.lower(): value for key, value in section.items()}


def add_swin_config(cfg: CfgNode) -> None:
    add_section(cfg, "SWIN", Swin, "out_features")
    cfg.MODEL.SWIN.setdefault("WEIGHTS", "")


def resnet(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """Detectron2's own, so that `MODEL.WEIGHTS` loads as it does with FPN."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.RESNETS.OUT_FEATURES = cfg.MODEL.FPN.IN_FEATURES
    return build_resnet_backbone(cfg, input_shape)


def swin(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """Detectron2 cannot read a Swin classifier's file, so `MODEL.SWIN.WEIGHTS` names that."""
    options = arguments(cfg.MODEL.SWIN)
    source = options.pop("weights")
    network = Swin(out_features=cfg.MODEL.FPN.IN_FEATURES, **options)
    if source:
        if cfg.INPUT.FORMAT != "RGB" or min(cfg.MODEL.PIXEL_STD) < 2:
            raise UserError(
                "ImageNet's Swin needs INPUT.FORMAT RGB, MODEL.PIXEL_MEAN [123.675, 116.28, 103.53] and "
                "MODEL.PIXEL_STD [58.395, 57.12, 57.375]."
            )
        load_classifier(network, read_weights(source))
    return network


def with_necks(cfg: CfgNode, bottom_up: Backbone, necks: MakeNecks, extra_levels: str) -> NeckBackbone:
    fpn = cfg.MODEL.FPN
    if fpn.NORM or fpn.FUSE_TYPE != "sum":
        raise UserError("these necks need MODEL.FPN.NORM '' and MODEL.FPN.FUSE_TYPE 'sum'.")
    shapes = list(bottom_up.output_shape().values())
    pyramid = {
        "in_channels": [shape.channels for shape in shapes],
        "out_channels": fpn.OUT_CHANNELS,
        "first_level": shapes[0].stride.bit_length() - 1,
        "extra_levels": extra_levels,
    }
    return NeckBackbone(bottom_up, necks(cfg, pyramid))


def builders(neck: str, necks: MakeNecks) -> list[Callable[[CfgNode, ShapeSpec], Backbone]]:
    """`build_{resnet,swin}_<neck>_backbone` give P2-P6. With `retinanet_` after `build_`, they give P3-P7."""

    def builder(
        prefix: str, bottom_up: Callable[..., Backbone], extra_levels: str
    ) -> Callable[..., Backbone]:
        def build(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
            return with_necks(cfg, bottom_up(cfg, input_shape), necks, extra_levels)

        build.__name__ = f"build_{prefix}{bottom_up.__name__}_{neck}_backbone"
        return build

    kinds = {"": "subsample", "retinanet_": "input_conv_relu"}
    return [builder(prefix, network, extra) for prefix, extra in kinds.items() for network in (resnet, swin)]
