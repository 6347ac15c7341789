"""Giving any config any neck."""

from functools import cache

import pytest
import torch

from d2necks.engine.comparing.variants import with_neck
from d2necks.engine.targets import build, outline
from tests.helpers import config_with


@cache
def config(name):
    return config_with(name=name)


def model_of(name, neck=None):
    return (with_neck(config(name), neck, {}) if neck else config(name))["model"]


@pytest.mark.parametrize(
    ("baseline", "neck", "name"),
    [
        *(
            ("baselines/free_anchor_R_50_1x.py", neck, f"baselines/free_anchor_{neck}_R_50_1x.py")
            for neck in ("pafpn", "nasfpn", "hrfpn", "bfp", "pconv")
        ),
        ("baselines/atss_R_50_1x.py", "dyhead", "baselines/atss_dyhead_R_50_1x.py"),
        ("baselines/atss_R_50_1x.py", "msba+bft", "MSBA/atss_bft_R_50_1x.py"),
        ("baselines/mask_rcnn_Swin_T_1x.py", "msba", "MSBA/mask_rcnn_Swin_T_1x.py"),
        ("baselines/faster_rcnn_R_50_1x.py", "bft", "BFT/faster_rcnn_R_50_1x.py"),
    ],
)
def test_the_shipped_configs_turn_into_each_other(baseline, neck, name):
    assert model_of(baseline, neck) == model_of(name)
    assert model_of(name, "fpn") == model_of(baseline)


@pytest.mark.parametrize("name", ["demo.py", "quick/msba_mask_rcnn_R_18.py"])
@pytest.mark.parametrize("neck", ["hrfpn", "nasfpn", "pafpn+dyhead"])
def test_a_neck_fits_a_narrow_model_and_comes_off_again(name, neck):
    changed = with_neck(config(name), neck, {})
    necks = outline(changed).backbone.necks
    assert [type(x).__name__.lower() for x in necks] == neck.split("+")
    assert with_neck(changed, "fpn", {})["model"]["backbone"] == model_of(name, "fpn")["backbone"]


def test_a_neck_that_the_config_has_keeps_its_settings():
    tuned = config_with("model.backbone.necks.0.srt=False", "model.backbone.necks.1.norm=BN", name="demo.py")
    msba, bft = tuned["model"]["backbone"]["necks"]
    necks = {
        name: with_neck(tuned, name, {})["model"]["backbone"]["necks"] for name in ("msba", "bft", "own")
    }
    assert (necks["msba"], necks["bft"][1:], necks["own"]) == ([msba], [bft], [msba, bft])
    assert "srt" not in necks["bft"][0]


@pytest.mark.parametrize("neck", ["msba+bft", "pafpn+bfp"])
def test_one_seed_starts_the_shared_parts_from_the_same_weights(neck):
    def first_weights(name):
        node = model_of("demo.py", name)
        torch.manual_seed(3)
        return build(node, "model").state_dict()

    plain, other = first_weights("fpn"), first_weights(neck)
    assert len(other) > len(plain)
    torch.testing.assert_close({name: other[name] for name in plain}, plain, rtol=0, atol=0)
