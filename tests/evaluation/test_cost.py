import json

import pytest
import torch
from torch import nn

from d2necks.cli import main
from d2necks.engine.targets import outline
from d2necks.evaluation.cost import measure
from tests.helpers import config_with, only_error


def cost_of(name, *overrides):
    return measure(outline(config_with(*overrides, name=f"{name}_R_50_1x.py")))


@pytest.mark.parametrize(
    ("name", "neck", "head", "total", "parameters"),
    [
        # By MMDetection's counter. It has no attention, so BFP's figures are from torch's, on the same model.
        ("retinanet", 17.34, 137.90, 239.32, 37.969),
        ("free_anchor", 17.34, 137.90, 239.32, 37.969),
        ("free_anchor_pafpn", 23.24, 137.90, 245.22, 40.329),
        ("free_anchor_bfp", 247.78 - 238.54 + 17.34, 137.90, 247.78, 38.232),
        ("free_anchor_nasfpn", 124.96, 137.71, 346.74, 59.961),
        ("free_anchor_hrfpn", 75.51, 137.84, 297.43, 33.905),
        ("atss", 16.26, 104.96, 205.30, 32.295),
        ("faster_rcnn", 58.04, 50.64 + 14.31, 207.07, 41.753),
        ("mask_rcnn", 58.04, 50.64 + 14.31 + 53.07, 260.14, 44.396),
    ],
)
def test_baselines_cost_what_mmdetection_s_do(name, neck, head, total, parameters):
    cost = cost_of(f"baselines/{name}")
    assert cost.gmacs == pytest.approx(
        {"backbone": 84.08, "neck": neck, "head": head, "total": total}, rel=0.01
    )
    assert round(cost.parameters["total"] / 1e6, 3) == parameters


def test_the_necks_stay_within_their_budgets():
    assert 58 < cost_of("MSBA/faster_rcnn").gmacs["neck"] <= 86
    assert 8.5 <= cost_of("BFT/atss").gmacs["neck"] - cost_of("baselines/atss").gmacs["neck"] <= 10.5


@pytest.mark.parametrize(("version", "offsets"), [(1, 18), (2, 27)])
def test_deformable_sampling_is_counted(version, offsets):
    moved = [
        f"model.backbone.bottom_up.deformable={version}",
        "model.backbone.bottom_up.deformable_stages=[res5]",
    ]
    added = cost_of("baselines/atss", *moved).gmacs["total"] - cost_of("baselines/atss").gmacs["total"]
    taps = 3 * (25 * 40) * 512 * 9
    assert added == pytest.approx(taps * (offsets + 4) / 1e9)


def test_an_operator_with_no_formula_is_named():
    class Spectrum(nn.Module):
        def forward(self, x):
            return torch.fft.fft2(x).real

    model = outline(config_with())
    model.head.cls_subnet.append(Spectrum())
    assert {"fft_c2c", "fft_r2c"} & set(measure(model).uncounted)
    assert not {"convolution", "grid_sampler_2d", "view"} & set(cost_of("BFT/atss").uncounted)


def test_the_command_takes_its_classes_from_the_data_or_the_run(shapes, trained, capsys):
    costs = []
    for arguments in (["demo.py"], ["demo.py", f"data.root={shapes}"], [str(trained)]):
        assert main(["cost", *arguments, "--json"]) == 0
        costs.append(json.loads(capsys.readouterr().out))
    assert list(costs[0]["gmacs"]) == list(costs[0]["parameters"]) == ["backbone", "neck", "head", "total"]
    assert costs[0]["parameters"]["head"] - costs[1]["parameters"]["head"] == (80 - 3) * (32 * 9 + 1)
    assert (costs[1]["gmacs"], costs[1]["parameters"]) == (costs[2]["gmacs"], costs[2]["parameters"])
    assert main(["cost", "demo.py"]) == 0
    assert "Not counted: " in capsys.readouterr().out
    assert main(["cost", "demo.py", "model.head.channels=48"]) == 1
    assert "cannot run" in only_error(capsys)
