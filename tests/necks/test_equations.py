"""Each fast form equals its paper's literal equations, in outputs and in gradients."""

import pytest
import torch

from bft import BFT
from msba import MSBA
from msba.gate import Gate
from tests.helpers import awaken
from tests.necks import literal

# The finest level's size. Each next one is half of it, rounded up, so the coarsest is often 1x1.
SIZES = [(19, 27), (7, 5), (1, 9), (1, 1)]


def pyramid(channels, size):
    shapes = [(c, *(-(-side // 2**i) for side in size)) for i, c in enumerate(channels)]
    return [torch.randn(3, *shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def assert_equal_with_gradients(fast, slow, leaves):
    torch.testing.assert_close(list(fast), slow, rtol=1e-10, atol=1e-11)
    directions = [torch.randn_like(x) for x in slow]
    gradients = [torch.autograd.grad(list(outputs), leaves, directions) for outputs in (fast, slow)]
    torch.testing.assert_close(*gradients, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("product", [False, True])
@pytest.mark.parametrize("size", [*SIZES, (2, 2), (9, 1)])
def test_gate(size, product):
    gate = Gate(5, product).double()
    x, y = (pyramid([5], size)[0] for _ in range(2))
    assert_equal_with_gradients([gate(x, y)], [literal.gate(gate, x, y, product)], [x, y, *gate.parameters()])


def only(part, parts):
    return {other: other == part for other in parts}


MSBA_PARTS = ("mcf", "srt", "plf", "cwp")
MSBA_OPTIONS = [
    {},
    *(only(part, MSBA_PARTS) for part in MSBA_PARTS),
    {"identity_start": False},
    {"product_gate": True, "dilations": (2, 4, 6), "heads": 2},
    {"plf_first": False},
    {"top_down": False},
]


@pytest.mark.parametrize("options", MSBA_OPTIONS, ids=str)
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_msba(size, options):
    neck = awaken(MSBA([3, 4, 5, 6], 16, **options)).double()
    maps = pyramid([3, 4, 5, 6], size)
    image = torch.randn(3, 3, 4 * size[0] - 1, 4 * size[1] - 2, dtype=torch.float64)
    fast = neck(dict(enumerate(maps)), image)
    assert list(fast) == ["p2", "p3", "p4", "p5", "p6"]
    slow = literal.msba(neck, maps, image, **options)
    assert_equal_with_gradients(fast.values(), slow, [*maps, *neck.parameters()])


BFT_PARTS = ("mrfe", "constructor", "mlcs")
BFT_OPTIONS = [
    {},
    *(only(part, BFT_PARTS) for part in BFT_PARTS),
    {"channel_attention": False},
    {"spatial_attention": False},
    {"identity_start": False},
]


@pytest.mark.parametrize("options", BFT_OPTIONS, ids=str)
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_bft(size, options):
    neck = awaken(BFT(16, **options)).double()
    maps = pyramid([16] * 5, size)
    fast = neck(dict(enumerate(maps))).values()
    assert_equal_with_gradients(fast, literal.bft(neck, maps), [*maps, *neck.parameters()])


@pytest.mark.parametrize(
    ("make", "parts"), [(lambda **on: MSBA([8] * 4, 16, **on), MSBA_PARTS), (BFT, BFT_PARTS)]
)
def test_a_switch_removes_its_part_and_no_other(make, parts):
    every = set(make().state_dict())
    for part in parts:
        removed = every - set(make(**{part: False}).state_dict())
        assert removed == {name for name in every if name.startswith(f"{part}.")} != set()
