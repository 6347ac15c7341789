import pytest
import torch

from d2necks.engine.hardware import Hardware
from d2necks.engine.step import Stepper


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
