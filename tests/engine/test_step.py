import copy

import pytest
import torch

from d2necks.engine.hardware import Hardware
from d2necks.engine.schedule import build_optimizer
from d2necks.engine.step import Stepper
from tests.helpers import config_with


class Line(torch.nn.Linear):
    def forward(self, batch):
        return {"loss": batch[0](super().forward(torch.ones(1, 1)).float()).sum()}


def stepper(precision, **options):
    hardware = Hardware.choose(precision, "cpu")
    model = Line(1, 1, bias=False)
    model.weight.data.zero_()
    return model.weight, Stepper(model, torch.optim.SGD(model.parameters(), 1.0), hardware, **options)


def test_clipping():
    weight, step = stepper("fp32", clip_norm=2.0)
    assert step([lambda x: 50 * x])["grad_norm"] == 50
    assert weight.item() == pytest.approx(-2)


def test_float16_skips_steps_until_the_scale_fits():
    weight, step = stepper("fp16")
    made = ["grad_norm" in step([lambda x: 4 * x]) for _ in range(5)]
    assert made == [False, False, False, True, True]
    assert weight.item() == -8


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_gradient_that_is_never_finite_stops_the_run_with_no_update(precision):
    weight, step = stepper(precision)
    with pytest.raises(FloatingPointError, match="grad_norm is inf"):
        for _ in range(20):
            step([torch.sqrt])
    assert weight.item() == 0


@pytest.mark.parametrize("name", ["demo.py", "BFT/atss_R_50_1x.py"])
def test_the_fused_optimiser_takes_over_from_a_plain_one_in_another_layout(name):
    """As when a GPU's run is resumed on a CPU."""

    class Net(torch.nn.Conv2d):
        def forward(self, batch):
            return {"loss": super().forward(batch[0]).square().mean()}

    def make(layout, *overrides):
        torch.manual_seed(0)
        model = Net(5, 7, 3).to(memory_format=layout)
        optimizer = build_optimizer(config_with(*overrides, name=name), model)
        return model, Stepper(model, optimizer, Hardware.choose("fp32", "cpu"))

    (first, plain), (second, fused) = (
        make(torch.contiguous_format, "+optimizer.fused=False"),
        make(torch.channels_last),
    )
    batches = torch.randn(6, 1, 2, 5, 8, 8)
    for batch in batches[:3]:
        plain(batch)
    second.load_state_dict(first.state_dict())
    fused.load_state_dict(copy.deepcopy(plain.state_dict()))
    for batch in batches[3:]:
        plain(batch)
        fused(batch)
    assert all(group["fused"] for group in fused.optimizer.param_groups)
    torch.testing.assert_close(second.state_dict(), first.state_dict())
