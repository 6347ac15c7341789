"""Detectron2's ResNet and ResNeXt, by default in torchvision's form, as MMDetection has them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling.backbone import resnet
from torch import Tensor, nn

from d2necks.errors import UserError
from d2necks.layers import build_norm
from d2necks.modeling.backbones.base import STAGES, BottomUp, Rules, rename
from d2necks.modeling.backbones.frozen_norm import AffineFrozenBatchNorm, fold_frozen_norms
from d2necks.modeling.deformable import deform, offset_conv, split_offsets

BASIC = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}
BOTTLENECK = {14: (1, 1, 1, 1), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
FROZEN_NORMS = {"FrozenBN": FrozenBatchNorm2d, "AffineFrozenBN": AffineFrozenBatchNorm}

TORCHVISION_NAMES: Rules = (
    (r"^(conv1|bn1)\.", r"stem.\1."),
    (r"^layer(\d)\.", lambda match: f"res{int(match[1]) + 1}."),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
)


class DeformableBlock(resnet.BottleneckBlock):
    """Its 3x3 is deformable (Dai et al., 2017), and in v2 also `modulated` (Zhu et al., 2019)."""

    def __init__(self, *args: Any, modulated: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.conv2_offset = offset_conv(self.conv2.in_channels, self.conv2.stride[0], modulated)

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv1(x).relu_()
        y = self.conv2.norm(deform(self.conv2, y, *split_offsets(self.conv2_offset(y)))).relu()
        return (self.conv3(y) + (x if self.shortcut is None else self.shortcut(x))).relu_()


class ResNet(resnet.ResNet, BottomUp):
    """The input is RGB.

    Args:
        depth: 10, 18 or 34 with basic blocks, or 14, 50, 101 or 152 with bottlenecks.
        out_features: some of 'res2' to 'res5'.
        norm: 'AffineFrozenBN', 'FrozenBN', 'BN', 'SyncBN' or 'GN'.
        freeze_at: 1 freezes the stem, 2 also res2, and so on.
        width: of the stem. ImageNet weights have 64.
        groups, group_width: a ResNeXt of 32x4d has 32 and 4.
        stride_in_1x1: as in Caffe's bottlenecks, and in Detectron2's zoo. Otherwise the 3x3 has the stride.
        deformable: 0 for plain convolutions, or the version, 1 or 2, of those in `deformable_stages`.
    """

    def __init__(
        self,
        depth: int,
        out_features: Sequence[str] = STAGES,
        norm: str = "AffineFrozenBN",
        freeze_at: int = 2,
        width: int = 64,
        groups: int = 1,
        group_width: int = 4,
        stride_in_1x1: bool = False,
        deformable: int = 0,
        deformable_stages: Sequence[str] = ("res3", "res4", "res5"),
    ) -> None:
        if depth not in BASIC | BOTTLENECK:
            raise UserError(f"there is no ResNet of depth {depth}. Use one of {sorted(BASIC | BOTTLENECK)}.")
        if depth in BASIC and (groups > 1 or deformable):
            raise UserError(f"groups and deformable stages need bottlenecks: a depth in {list(BOTTLENECK)}.")
        if deformable not in (0, 1, 2) or not set(deformable_stages) <= set(STAGES):
            raise UserError(f"deformable must be 0, 1 or 2, and deformable_stages some of {list(STAGES)}.")
        make_norm = FROZEN_NORMS.get(norm) or partial(build_norm, norm)
        stages, in_channels = [], width
        for index, blocks in enumerate((BASIC | BOTTLENECK)[depth]):
            block: Any = resnet.BasicBlock
            out_channels = width * 2**index
            if depth in BOTTLENECK:
                out_channels *= 4
                moves = deformable and STAGES[index] in deformable_stages
                block = partial(
                    partial(DeformableBlock, modulated=deformable == 2) if moves else resnet.BottleneckBlock,
                    bottleneck_channels=(groups * group_width if groups > 1 else width) * 2**index,
                    num_groups=groups,
                    stride_in_1x1=stride_in_1x1,
                )
            strides = [2 if index else 1] + [1] * (blocks - 1)
            stages.append(
                self.make_stage(
                    block,
                    blocks,
                    in_channels=in_channels,
                    out_channels=out_channels,
                    stride_per_block=strides,
                    norm=make_norm,
                )
            )
            in_channels = out_channels
        stem = resnet.BasicStem(3, width, make_norm)
        super().__init__(stem, stages, out_features=list(out_features), freeze_at=freeze_at)
        fold_frozen_norms(self)

    def rename_classifier_weights(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return rename(state, TORCHVISION_NAMES, drop=r"^(stem\.)?fc\.")

    def beyond_the_classifier(self) -> list[str]:
        return [name for name in self.state_dict() if ".conv2_offset." in name]

    def blocks(self) -> Iterable[nn.Module]:
        return chain.from_iterable(self.stages)
