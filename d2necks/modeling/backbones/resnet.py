"""Detectron2's ResNet in torchvision's form, which is the one that MMDetection uses."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling.backbone import resnet
from torch import Tensor

from d2necks.errors import UserError
from d2necks.layers import build_norm
from d2necks.modeling.backbones.frozen_norm import AffineFrozenBatchNorm, fold_frozen_norms

BLOCKS = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
FROZEN_NORMS = {"FrozenBN": FrozenBatchNorm2d, "AffineFrozenBN": AffineFrozenBatchNorm}

_RENAMES = (
    (r"^(conv1|bn1)\.", r"stem.\1."),
    (r"^layer(\d)\.", lambda match: f"res{int(match[1]) + 1}."),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
)


class ResNet(resnet.ResNet):
    """The stride is in the 3x3 convolutions, and the input is RGB.

    Args:
        depth: 10, 18, 34, 50 or 101.
        out_features: some of 'res2' to 'res5'.
        norm: 'AffineFrozenBN', 'FrozenBN', 'BN', 'SyncBN' or 'GN'.
        freeze_at: 1 freezes the stem, 2 also res2, and so on.
        width: of the stem. ImageNet weights have 64.
    """

    def __init__(
        self,
        depth: int,
        out_features: Sequence[str] = ("res2", "res3", "res4", "res5"),
        norm: str = "AffineFrozenBN",
        freeze_at: int = 2,
        width: int = 64,
    ) -> None:
        if depth not in BLOCKS:
            raise UserError(f"there is no ResNet of depth {depth}. Use one of {list(BLOCKS)}.")
        make_norm = FROZEN_NORMS.get(norm) or partial(build_norm, norm)
        stages, in_channels = [], width
        for index, blocks in enumerate(BLOCKS[depth]):
            channels = width * 2**index
            bottleneck = {"bottleneck_channels": channels} if depth >= 50 else {}
            out_channels = 4 * channels if bottleneck else channels
            stages.append(
                self.make_stage(
                    resnet.BottleneckBlock if bottleneck else resnet.BasicBlock,
                    blocks,
                    in_channels=in_channels,
                    out_channels=out_channels,
                    stride_per_block=[2 if index else 1] + [1] * (blocks - 1),
                    norm=make_norm,
                    **bottleneck,
                )
            )
            in_channels = out_channels
        stem = resnet.BasicStem(3, width, make_norm)
        super().__init__(stem, stages, out_features=list(out_features), freeze_at=freeze_at)
        fold_frozen_norms(self)

    @staticmethod
    def rename_classifier_weights(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Give a timm or torchvision classifier's tensors this network's names, and drop its last layer."""
        renamed = {}
        for name, tensor in state.items():
            for pattern, replacement in _RENAMES:
                name = re.sub(pattern, replacement, name)
            if not name.startswith("fc."):
                renamed[name] = tensor
        return renamed
