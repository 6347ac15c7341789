"""What is shown of a neck is what the papers' equations give."""

import numpy as np
import torch
from torch.nn import functional as F

from d2necks.evaluation.neck_probe import probe_necks
from d2necks.evaluation.pages.neck_pictures import Sample, overlay
from d2necks.layers import Stage
from tests.helpers import awaken, random_input, small_model
from tests.necks import literal

X = random_input(90, 160)
MSBA = "model.backbone.necks.0."


def built(*overrides):
    """A model with both necks, its input, and the laterals."""
    model = awaken(small_model("demo.py", *overrides)).eval().requires_grad_(False)
    backbone, image = model.backbone, model.extract([X])[0].tensor
    maps = enumerate(backbone.bottom_up(image).values(), 3)
    laterals = [literal.conv(x, getattr(backbone, f"fpn_lateral{level}")) for level, x in maps]
    return model, image, laterals


def readings(model, stage):
    (view,) = (view for view in probe_necks(model, [X]) if stage in view.title)
    return {
        reading.title: {level: torch.from_numpy(values) for level, (values,) in levels.items()}
        for reading, levels in view.readings.items()
    }


def alpha(gate, x):
    return literal.conv(x, gate.switch, padding=1).mean((2, 3)).tanh()[0]


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def test_each_row_of_gamma_has_the_level_that_it_changes():
    model = built()[0]
    views = probe_necks(model, [])
    assert ["".join(level[1] for level in view.gamma) for view in views] == [
        "345",
        "5",
        "45",
        "34",
        *["34567"] * 3,
    ]
    for view, stage in zip(views, (x for x in model.modules() if isinstance(x, Stage)), strict=True):
        np.testing.assert_array_equal(list(view.gamma.values()), stage.gamma)


def test_mcf():
    model, image, laterals = built()
    stage = model.backbone.mcf
    stems = [
        stem(F.adaptive_avg_pool2d(image, x.shape[2:])) for stem, x in zip(stage.stems, laterals, strict=True)
    ]
    assert_close(readings(model, "MCF"), {"Gate": dict(enumerate(map(alpha, stage.gates, stems), 3))})


def test_srt():
    model, _, (*_, top) = built(f"{MSBA}mcf=False")
    stage, x = model.backbone.srt, top + literal.positions(*top.shape[1:]).float()
    states = [x, F.avg_pool2d(x, 2, ceil_mode=True), F.max_pool2d(x, 2, ceil_mode=True)]
    q, k = stage.query(x[0].flatten(1).T), stage.key(torch.cat([s[0].flatten(1).T for s in states]))
    heads = [torch.softmax(a @ b.T / 2, 1) for a, b in zip(q.chunk(8, 1), k.chunk(8, 1), strict=True)]
    own, *pooled = torch.cat(heads).mean(0).split([15, 6, 6])
    expected = own.view(3, 5).clone()
    for cell, share in enumerate(sum(pooled)):
        pixels = expected[cell // 3 * 2 :, cell % 3 * 2 :][:2, :2]
        pixels += share / pixels.numel()
    assert_close(readings(model, "SRT"), {"Attention": {5: 15 * expected}})


def test_plf():
    model, _, laterals = built(f"{MSBA}mcf=False", f"{MSBA}srt=False", f"{MSBA}identity_start=False")
    stage, expected = model.backbone.plf, {"Gate": {}, "Pixel filter": {}}
    for i, finer in enumerate(literal.plf(stage, laterals)[:-1]):
        phi = literal.conv(finer, stage.filters[i])
        expected["Pixel filter"][3 + i] = torch.tanh(phi + phi.tanh() * finer).relu().mean((0, 1))
        expected["Gate"][4 + i] = alpha(stage.gates[i], literal.conv(laterals[i + 1], stage.projects[i]))
    assert_close(readings(model, "PLF"), expected)


def test_cwp():
    model, _, laterals = built(*(f"{MSBA}{part}=False" for part in ("mcf", "srt", "plf", "top_down")))
    steps = zip(model.backbone.cwp.steps, laterals, strict=False)
    expected = [alpha(step.gate, literal.conv(x, step.project)) for step, x in steps]
    assert_close(readings(model, "CWP"), {"Gate": dict(enumerate(expected, 3))})


def test_mlcs():
    model, image, _ = built("model.backbone.necks.1.mrfe=False", "model.backbone.necks.1.constructor=False")
    first, bft = model.backbone.necks
    maps, stage = list(first(model.backbone.bottom_up(image), image).values()), bft.mlcs
    means = torch.cat([x.mean((0, 2, 3)) for x in maps])
    channels = stage.channel.excite(stage.channel.squeeze(means).relu()).sigmoid().chunk(5)
    places = [weight[0, 0] for weight in map(literal.spatial_weight, stage.spatial, maps)]
    expected = {
        "Channel attention": dict(enumerate(channels, 3)),
        "Spatial attention": dict(enumerate(places, 3)),
    }
    assert_close(readings(model, "MLCS"), expected)


def test_a_stage_of_one_s_own_shows_its_gamma():
    model = small_model("baselines/atss_R_50_1x.py")
    assert probe_necks(model, [X]) == []
    model.backbone.necks[0].mine = Stage(4, 2, identity_start=True)
    (view,) = probe_necks(model, [X])
    assert (view.title, list(view.gamma)) == ("FPN.mine", ["Row 0", "Row 1"])


def test_a_cell_lies_on_its_pixels_though_the_map_covers_padding_too():
    values = np.zeros((3, 5))
    values[1, 2] = 1
    drawn = np.asarray(overlay(values, 5, Sample("", np.zeros((70, 130, 3), np.uint8)), 0, 1))
    expected = np.zeros((70, 130), bool)
    expected[32:64, 64:96] = True
    np.testing.assert_array_equal(drawn[..., 1] > 100, expected)
