"""The CPU's RoIAlign equals torchvision's, in values and gradients."""

import pytest
import torch
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes

from d2necks.modeling.heads.pooling import Pooler

# Empty, thinner than a pixel, on the borders, beyond them, and far outside.
ODD = [
    [5, 5, 5, 5],
    [9, 3, 9.1, 300],
    [0, 0, 500, 370],
    [-40, -9, 30, 20],
    [480, 350, 700, 600],
    [900, 900, 950, 950],
]


def boxes(count):
    corners, sides = torch.rand(count, 2) * 400, (torch.randn(count, 2) + 4).exp()
    return torch.cat([corners, corners + sides], 1)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    ("resolution", "levels"), [(7, (2, 3, 4, 5)), (14, (2, 3, 4, 5)), (14, (3,)), (1, (8, 9))]
)
def test_it_equals_torchvisions(resolution, levels, layout):
    maps = [torch.randn(3, 2, -(-370 // 2**i), -(-500 // 2**i), dtype=torch.float64) for i in levels]
    maps = [x.to(memory_format=layout).requires_grad_() for x in maps]
    rois = [Boxes(boxes(60)), Boxes(boxes(0)), Boxes(torch.cat([boxes(20), torch.tensor(ODD)]))]
    pooler = Pooler(resolution, levels)
    found, wanted = pooler(maps, rois), ROIPooler.forward(pooler, maps, rois)
    torch.testing.assert_close(found, wanted, rtol=1e-9, atol=1e-10)
    direction = torch.randn_like(wanted)
    gradients = [torch.autograd.grad(pooled, maps, direction) for pooled in (found, wanted)]
    torch.testing.assert_close(*gradients, rtol=1e-9, atol=1e-10)


def test_with_no_box_every_map_still_has_a_gradient():
    maps = [torch.randn(1, 2, side, side, requires_grad=True) for side in (8, 4)]
    pooled = Pooler(7, (2, 3))(maps, [Boxes(boxes(0))])
    assert pooled.shape == (0, 2, 7, 7)
    assert not any(gradient.any() for gradient in torch.autograd.grad(pooled.sum(), maps))


def test_a_diverged_box_leaves_the_others_as_they_are():
    maps, pooler, good = [torch.randn(1, 2, side, side) for side in (128, 64)], Pooler(7, (2, 3)), boxes(5)
    diverged = torch.tensor([[torch.nan] * 4, [3, -torch.inf, torch.inf, 9]])
    found = pooler(maps, [Boxes(torch.cat([good, diverged]))])
    torch.testing.assert_close(found[:5], pooler(maps, [Boxes(good)]))
