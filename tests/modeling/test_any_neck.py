"""Any detector takes any neck, and the parts that MMDetection has no counterpart of."""

import pytest
import torch
from torch.nn import functional as F

from d2necks.engine.config import SHIPPED
from d2necks.modeling import DyHead, PConv
from d2necks.modeling.recompute import recompute_activations
from tests.helpers import awaken, losses_of, random_input, relative_error, small_model

DETECTORS = ["retinanet", "free_anchor", "atss", "faster_rcnn", "mask_rcnn", "cascade_mask_rcnn", "htc"]
NECKS = ["use_msba", "use_pafpn", "use_nasfpn", "use_hrfpn", "add_bft", "add_bfp", "add_pconv", "add_dyhead"]
BATCH = [random_input(128, 160, [[20, 10, 90, 100], [60, 70, 95, 110]], seed) for seed in (0, 1)]


@pytest.mark.parametrize("neck", NECKS)
@pytest.mark.parametrize("detector", DETECTORS)
def test_trains_and_predicts(detector, neck, tmp_path):
    """With a config as docs/configs.md has it."""
    (tmp_path / "own.py").write_text(
        "from detectron2.config import LazyConfig\n"
        f"from d2necks.configs.common.necks import {neck}\n"
        "model, data, train, optimizer, schedule = LazyConfig.load(\n"
        f"    {str(SHIPPED / f'baselines/{detector}_R_50_1x.py')!r},\n"
        "    ('model', 'data', 'train', 'optimizer', 'schedule'),\n"
        ")\n"
        f"{neck}(model)\n"
    )
    model = awaken(small_model(str(tmp_path / "own.py")))
    sum(losses_of(model, BATCH).values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    with torch.no_grad():
        assert len(model.eval()([random_input(32, 45)])[0]["instances"]) > 0


def pyramid(channels):
    sizes = [(13, 18), (7, 9), (4, 5), (2, 3), (1, 2)]
    return {f"p{i}": torch.randn(2, channels, *size, dtype=torch.float64) for i, size in enumerate(sizes, 3)}


def test_pconv_is_its_equation():
    """SEPC's y_l = upsample(w_1 * x_(l+1)) + w_0 * x_l + w_-1 *_s2 x_(l-1), and a ReLU."""
    neck, features = PConv(8, blocks=2).double(), pyramid(8)
    for parameter in neck.parameters():
        parameter.data.normal_(std=0.2)
    x = list(features.values())
    for block in neck.blocks:
        y = [F.conv2d(level, block.same.weight, block.same.bias, padding=1) for level in x]
        for i in range(4):
            above = F.conv2d(x[i + 1], block.coarser.weight, block.coarser.bias, padding=1)
            y[i] += F.interpolate(above, x[i].shape[2:], mode="bilinear", align_corners=True)
            y[i + 1] += F.conv2d(x[i], block.finer.weight, block.finer.bias, stride=2, padding=1)
        x = [level.relu() for level in y]
    torch.testing.assert_close(list(neck(features).values()), x)


def test_dyhead_s_aligned_offsets_matter_only_where_the_offsets_vary():
    published, aligned = (DyHead(8, blocks=1, aligned_offsets=flag).double() for flag in (False, True))
    aligned.load_state_dict(published.state_dict())
    features = pyramid(8)
    torch.testing.assert_close(aligned(features), published(features))
    aligned.load_state_dict(awaken(published).state_dict())
    assert relative_error(aligned(features)["p3"], published(features)["p3"]) > 0.01
    torch.testing.assert_close(aligned(features)["p7"], published(features)["p7"])


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("demo.py", []),
        ("MSBA/mask_rcnn_Swin_T_1x.py", ["model.backbone.bottom_up.drop_path=0.3"]),
        ("MSBA/retinanet_PVT_T_1x.py", []),
        ("BFT/atss_timm_1x.py", ["model.backbone.bottom_up.norm=BN"]),
    ],
)
def test_activation_checkpointing_keeps_less_and_changes_nothing(name, overrides):
    plain, lean = (awaken(small_model(name, *overrides)) for _ in range(2))
    recompute_activations(lean.backbone)
    kept = []
    for model in (plain, lean):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x, s=sizes: s.append(x.numel()) or x, lambda x: x
        ):
            model.train().backbone(torch.ones(2, 3, 128, 160).cumsum(2).sin())
        kept.append(sum(sizes))
        sum(losses_of(model, BATCH).values()).backward()
    assert kept[1] < 0.6 * kept[0]
    torch.testing.assert_close(lean.state_dict(), plain.state_dict(), rtol=0, atol=0)
    gradients = [{key: p.grad for key, p in m.named_parameters() if p.requires_grad} for m in (lean, plain)]
    torch.testing.assert_close(*gradients)
