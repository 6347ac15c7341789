import pytest
import torch
from torch import nn
from torchvision.ops import deform_conv2d

from d2necks.modeling.deformable import deform


@pytest.mark.parametrize(("stride", "groups", "modulated"), [(1, 1, True), (2, 4, False), (2, 1, True)])
def test_it_is_torchvision_s_operator(stride, groups, modulated):
    conv = nn.Conv2d(8, 12, 3, stride, 1, groups=groups, bias=False).double()
    conv.to(memory_format=torch.channels_last)
    x = torch.randn(2, 8, 7, 10, dtype=torch.float64, requires_grad=True)
    size = conv(x).shape[2:]
    offsets = (3 * torch.randn(2, 18, *size, dtype=x.dtype)).requires_grad_()  # Many reach beyond the map.
    mask = torch.rand(2, 9, *size, dtype=x.dtype, requires_grad=True) if modulated else None
    ours = deform(conv, x, offsets, mask)
    theirs = deform_conv2d(x, offsets, conv.weight, stride=stride, padding=1, mask=mask)
    torch.testing.assert_close(ours, theirs)
    sources, direction = [x, conv.weight, *([mask] if modulated else []), offsets], torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(y, sources, direction) for y in (ours, theirs)))
