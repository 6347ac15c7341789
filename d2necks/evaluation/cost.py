"""A detector's operations and parameters, by part. The model runs on shapes alone, so it takes no time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from d2necks.modeling import Detector, TwoStageDetector

SIZE, ROIS, MASKS = (800, 1280), 1000, 100
BILINEAR = 4
"""Multiply-accumulates for one sampled value."""


# They make or move values, and compute none.
_FREE = {
    *("cat", "stack", "clone", "_to_copy", "copy", "roll", "constant_pad_nd", "index", "repeat", "flip"),
    *("arange", "zeros", "ones", "full", "empty", "zeros_like", "empty_like", "new_zeros", "new_empty"),
    *(
        "_unsafe_view",
        "scalar_tensor",
        "fill",
        "zero",
        "new_ones",
        "ones_like",
        "promote_types",
        "index_select",
        "diag_embed",
    ),
}


class _Counter(TorchDispatchMode):
    """On shapes alone, attention is two matrix products, so torch's formulas cover it."""

    def __init__(self) -> None:
        super().__init__()
        self.macs = 0
        self.uncounted: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__.rstrip("_")
        if name == "grid_sampler_2d":
            self.macs += BILINEAR * output.numel()
        elif formula := flop_registry.get(func.overloadpacket):
            self.macs += formula(*args, **(kwargs or {}), out_val=output) // 2
        elif not (func.is_view or name in _FREE):
            self.uncounted.add(name.strip("_"))
        return output


class _PooledShape(nn.Module):
    """Which level a RoI is pooled from depends on its values, and here there are none."""

    def __init__(self, pooler: ROIPooler) -> None:
        super().__init__()
        self.size = pooler.output_size

    def forward(self, maps: list[Tensor], boxes: list[Boxes]) -> Tensor:
        return maps[0].new_empty(len(boxes[0]), maps[0].shape[1], *self.size)


@dataclass
class Cost:
    gmacs: dict[str, float] = field(default_factory=dict)
    parameters: dict[str, int] = field(default_factory=dict)
    uncounted: list[str] = field(default_factory=list)


def count_parameters(module: nn.Module) -> int:
    """Frozen ones too, as MMDetection counts. Detectron2 keeps a frozen norm's scale and bias as buffers."""
    norms = [m for m in module.modules() if isinstance(m, FrozenBatchNorm2d)]
    affine = [x for norm in norms for name, x in norm.named_buffers() if name in ("weight", "bias")]
    return sum(x.numel() for x in (*module.parameters(), *affine))


@torch.no_grad()
def measure(model: Detector) -> Cost:
    """Of a model on the meta device, which this changes, for one image of `SIZE`."""
    cost, uncounted = Cost(), {"nms"}

    @contextmanager
    def part(name: str) -> Iterator[None]:
        with _Counter() as counter:
            yield
        cost.gmacs[name] = counter.macs / 1e9
        uncounted.update(counter.uncounted)

    backbone = model.eval().backbone
    image = torch.empty(1, 3, *SIZE, device="meta")
    with part("backbone"):
        features = backbone.bottom_up(image)
    with part("neck"):
        for neck in backbone.necks:
            features = neck(features, image)
    with part("head"):
        if isinstance(model, TwoStageDetector):
            uncounted.add("roi_align")
            _run_two_stages(model, features)
        else:
            model.get_submodule("head")(list(features.values()))
    cost.gmacs["total"] = sum(cost.gmacs.values())
    bottom_up, with_necks, total = map(count_parameters, (backbone.bottom_up, backbone, model))
    cost.parameters = {
        "backbone": bottom_up,
        "neck": with_necks - bottom_up,
        "head": total - with_necks,
        "total": total,
    }
    cost.uncounted = sorted(uncounted)
    return cost


def _run_two_stages(model: TwoStageDetector, features: dict[str, Tensor]) -> None:
    rpn, heads = model.proposal_generator, model.roi_heads
    for name, module in list(heads.named_modules()):
        if isinstance(module, ROIPooler):
            heads.set_submodule(name, _PooledShape(module))
    rpn.rpn_head([features[name] for name in rpn.in_features])
    features = features | heads.prepare(features)
    boxes = Boxes(torch.empty(ROIS, 4, device="meta"))
    heads.classify(features, [boxes], [SIZE])
    if heads.masks:
        pooled = heads.pool(heads.mask_pooler, features, [boxes[:MASKS]])
        heads.mask_logits(pooled, torch.empty(MASKS, dtype=torch.int64, device="meta"))
