"""Any timm model that has maps at strides up to 32. timm is slow to import, so that waits for its use."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor, nn

from d2necks.errors import UserError, nearest
from d2necks.modeling.backbones.base import STAGES, BottomUp


def _create(name: str, **options: Any) -> Any:
    import timm

    if not timm.is_model(name):
        raise UserError(f"timm has no model {name!r}.{nearest(name, timm.list_models())}")
    if name.startswith(("swin_", "swinv2_")):
        options["strict_img_size"] = False
    try:
        return timm.create_model(name, **options)
    except (RuntimeError, TypeError, AssertionError) as error:
        raise UserError(
            f"timm cannot {'load these weights into' if 'pretrained' in options else 'make a backbone of'} "
            f"{name}: {textwrap.shorten(str(error), 300)}"
        ) from error


@cache
def describe(name: str, levels: int) -> dict[str, list[Any]]:
    """The "indices" and "channels" of the model's last `levels` maps, and its pixels' "mean" and "std"."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        model = _create(name, features_only=True)
    stages = {info["reduction"]: (i, info["num_chs"]) for i, info in enumerate(model.feature_info.info)}
    strides = (4, 8, 16, 32)[-levels:]
    if not stages.keys() >= set(strides):
        raise UserError(
            f"timm's {name} has maps at strides {list(stages)}, but the neck needs {list(strides)}."
        )
    pixels = {key: [round(255 * x, 4) for x in model.pretrained_cfg[key]] for key in ("mean", "std")}
    return {"indices": [stages[s][0] for s in strides], "channels": [stages[s][1] for s in strides], **pixels}


class TimmBackbone(BottomUp):
    """`norm` is 'AffineFrozenBN', which keeps any batch norm's statistics, or 'BN', which trains them."""

    def __init__(
        self,
        name: str,
        out_features: Sequence[str] = STAGES,
        norm: str = "AffineFrozenBN",
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        if norm not in ("AffineFrozenBN", "BN"):
            raise UserError(f"a timm backbone's norm is 'AffineFrozenBN' or 'BN', but is {norm!r}.")
        self.name, self.keeps_statistics = name, norm == "AffineFrozenBN"
        found = describe(name, len(out_features))
        self.declare_outputs(out_features, found["channels"])
        options = {"drop_path_rate": drop_path} if drop_path else {}
        self.network = _create(name, features_only=True, out_indices=found["indices"], **options)
        self.channels_last = str(getattr(self.network, "output_fmt", "")).endswith("NHWC")
        self._freeze_unused()
        self.train()

    def _freeze_unused(self) -> None:
        """timm keeps some layers past the last map, and a parameter with no gradient stops a run on ranks."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        try:
            with torch.enable_grad():
                maps = self.eval()(torch.zeros(1, 3, 64, 96, device=parameters[0].device))
                gradients = torch.autograd.grad(
                    [x.sum() for x in maps.values()], parameters, allow_unused=True
                )
        except (RuntimeError, AssertionError) as error:
            raise UserError(f"timm's {self.name} does not take images of any size: {error}") from error
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules() if self.keeps_statistics else ():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        maps = [x.permute(0, 3, 1, 2) if self.channels_last else x for x in self.network(image)]
        return dict(zip(self._out_features, maps, strict=True))

    def rename_classifier_weights(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """timm loads the classifier, which knows its older names. Its backbones flatten 'a.0' into 'a_0'."""
        classifier = _create(self.name, pretrained=True, pretrained_cfg_overlay={"state_dict": dict(state)})
        given = {name.replace(".", "_"): tensor for name, tensor in classifier.state_dict().items()}
        names = {
            f"network.{name}": name.removeprefix("model.").removeprefix("body.").replace(".", "_")
            for name in self.network.state_dict()
        }
        return {own: given[theirs] for own, theirs in names.items() if theirs in given}

    def blocks(self) -> Iterable[nn.Module]:
        """The items of the outermost lists, which in timm are a network's stages or blocks."""

        def items(module: nn.Module) -> Iterable[nn.Module]:
            for child in module.children():
                listed = isinstance(module, nn.Sequential | nn.ModuleList)
                whole = not isinstance(child, nn.Sequential | nn.ModuleList) and any(child.children())
                yield from [child] if listed and whole else items(child)

        return list(items(self.network))
