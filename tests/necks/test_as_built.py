import pytest
import torch
from detectron2.modeling.backbone import fpn

from bft import BFT
from d2necks.errors import UserError
from d2necks.modeling import FPN, NeckBackbone, ResNet
from msba import MSBA

ALL_OFF = {"mcf": False, "srt": False, "plf": False, "cwp": False}


@pytest.mark.parametrize(("neck", "options"), [(MSBA, ALL_OFF), (FPN, {})])
@pytest.mark.parametrize("extra_levels", ["subsample", "conv_relu"])
def test_equals_detectron2_fpn_bit_for_bit(neck, options, extra_levels):
    names = ["res2", "res3", "res4", "res5"]
    top = fpn.LastLevelMaxPool() if extra_levels == "subsample" else fpn.LastLevelP6P7(16, 16, "p5")
    theirs = fpn.FPN(ResNet(10, width=8), names, 16, top_block=top)
    ours = NeckBackbone(
        ResNet(10, width=8), [neck([8, 16, 32, 64], 16, extra_levels=extra_levels, **options)]
    )
    for name, parameter in theirs.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_()
    ours.load_state_dict(theirs.state_dict(), strict=True)
    image = torch.randn(2, 3, 96, 160)
    torch.testing.assert_close(ours(image), theirs(image), rtol=0, atol=0)
    assert ours.output_shape() == theirs.output_shape()
    assert ours.size_divisibility == theirs.size_divisibility


def test_a_chain_that_does_not_fit_is_refused():
    with pytest.raises(UserError, match=r"neck 1 \(BFT\) is set for input channels \[32, 32, 32, 32, 32\]"):
        NeckBackbone(ResNet(10, width=8), [FPN([8, 16, 32, 64], 16), BFT(32)])
    with pytest.raises(UserError, match="first_level=3"):
        NeckBackbone(ResNet(10, width=8), [FPN([8, 16, 32, 64], 16, first_level=3)])
