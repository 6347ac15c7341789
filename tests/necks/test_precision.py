"""Half precision and channels-last give the gradients of float32, to within their rounding."""

import copy

import pytest
import torch

from bft import BFT
from bft.mrfe import DilatedDepthwise
from d2necks.engine.hardware import Hardware
from d2necks.modeling import FPN
from msba import MSBA
from tests.helpers import awaken, relative_error

NECKS = {
    "FPN": lambda: FPN([256] * 3, 256, first_level=3),
    "MSBA": lambda: MSBA([256] * 3, 256, first_level=3),
    "BFT": lambda: BFT(256, levels=3),  # MRFE's groups have 64 channels, and on 48x48 a dilation of 5.
}


def smooth(channels, side):
    """As real maps are. On noise, the slope between two pixels jumps when an offset is rounded."""
    return torch.nn.functional.interpolate(torch.randn(2, channels, 4, 4), side, mode="bicubic")


def gradients(neck, maps, image, hardware, layout):
    neck = copy.deepcopy(neck).to(hardware.device, memory_format=layout)
    inputs = {i: x.to(hardware.device, hardware.dtype, memory_format=layout) for i, x in enumerate(maps)}
    with hardware.autocast():
        outputs = neck(inputs, image.to(hardware.device, memory_format=layout))
    torch.manual_seed(1)
    sum((x.float().cpu() * smooth(256, x.shape[-1])).mean() for x in outputs.values()).mul(1024).backward()
    return {name: parameter.grad.cpu() for name, parameter in neck.named_parameters()}


# bf16 is named as well, so that a CPU on which it is not the default still tests it.
@pytest.mark.parametrize("precision", ["auto", "bf16", "fp32"])
@pytest.mark.parametrize("name", NECKS)
def test_gradients_agree_with_float32(name, precision):
    neck = awaken(NECKS[name]())
    maps, image = [smooth(256, side) for side in (48, 24, 12)], smooth(3, 384)
    reference = gradients(neck, maps, image, Hardware.choose("fp32", "cpu"), torch.contiguous_format)
    hardware = Hardware.choose(precision)
    found = gradients(neck, maps, image, hardware, hardware.memory_format)
    errors = {key: relative_error(found[key], reference[key]) for key in reference}
    exact = hardware.dtype == torch.float32 and hardware.device.type == "cpu"
    assert {key: error for key, error in errors.items() if not error < (1e-3 if exact else 0.1)} == {}


def test_dilated_depthwise_weight_gradient_in_bfloat16_channels_last():
    conv = DilatedDepthwise(64, 5)
    x, direction = torch.randn(2, 2, 64, 48, 48)
    (reference,) = torch.autograd.grad(conv(x), conv.weight, direction)
    conv.to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        output = conv(x.to(torch.bfloat16, memory_format=torch.channels_last))
    (found,) = torch.autograd.grad(output, conv.weight, direction.to(output.dtype))
    assert relative_error(found, reference) < 0.01
