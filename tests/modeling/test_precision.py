"""Whole models on the device at hand, in its precision and layout, against float32."""

from statistics import fmean

import pytest
import torch

from d2necks.engine.config import shipped_configs
from d2necks.engine.hardware import Hardware
from tests.helpers import awaken, losses_of, on_every_level, random_input, relative_error, small_model


def gradient_of(model):
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad]).cpu()


@pytest.mark.parametrize("detector", ["mask_rcnn", "faster_rcnn_bft", "atss_bft"])
def test_in_float32_the_device_gives_a_cpu_s_losses_and_gradient(detector):
    """Devices draw different samples, so every anchor is trained on, and only the true boxes are RoIs."""
    unsampled = ["post_nms_topk=[0,50]", "batch_size_per_image=1000000"] if "rcnn" in detector else []
    overrides = [f"model.proposal_generator.{setting}" for setting in unsampled]
    reference, model = (awaken(small_model(f"MSBA/{detector}_R_50_1x.py", *overrides)) for _ in range(2))
    batch, losses = on_every_level(), []
    for x in batch:  # Off the grid, or anchors would tie, and each device break the tie its own way.
        x["instances"].gt_boxes.tensor += torch.tensor([0.3, 0.17, 0.3, 0.17])
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for each in (Hardware.choose("fp32").place(model), reference):
            losses.append(losses_of(each, batch))
            sum(losses[-1].values()).backward()
    torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-6, check_device=False)
    assert relative_error(gradient_of(model), gradient_of(reference)) < 0.01


def gradient_error(name, hardware, seed):
    """Of the whole model's gradient, against float32 in the default layout."""
    # With no proposals but the true boxes, rounding cannot change which RoIs are sampled.
    few = ["model.proposal_generator.post_nms_topk=[0,50]"] if "rcnn" in name else []
    reference, model = (awaken(small_model(name, *few), seed).to(hardware.device) for _ in range(2))
    sum(losses_of(reference, on_every_level()).values()).backward()
    with hardware.autocast():
        losses = losses_of(hardware.place(model), on_every_level())
    assert {loss.dtype for loss in losses.values()} == {torch.float32}
    sum(losses.values()).backward()
    return relative_error(gradient_of(model), gradient_of(reference))


@pytest.mark.parametrize("detector", ["faster_rcnn", "atss"])
def test_the_necks_add_little_to_the_rounding_of_bfloat16(detector):
    """Rounding flips ReLUs, which moves even plain FPN's gradient by a tenth: that is the yardstick.

    Which ones flip is chance, and one draw of the weights can have twice the error of another.
    """
    plain, with_necks = (
        fmean(gradient_error(name, Hardware.choose("bf16"), seed) for seed in range(3))
        for name in (f"baselines/{detector}_R_50_1x.py", f"MSBA/{detector}_bft_R_50_1x.py")
    )
    assert with_necks < 1.5 * plain < 0.25


@pytest.mark.parametrize(
    "name",
    [
        *(f"MSBA/{name}_R_50_1x.py" for name in ("faster_rcnn_bft", "atss_bft", "htc")),
        *("MSBA/mask_rcnn_Swin_T_1x.py", "MSBA/retinanet_PVT_T_1x.py", "BFT/atss_X_101_32x4d_dcnv2_2x.py"),
        *(
            name
            for name in shipped_configs()
            if name.startswith(("baselines/free_anchor", "baselines/atss_dy"))
        ),
    ],
)
def test_in_bfloat16_the_losses_scores_and_boxes_are_float32(name):
    hardware = Hardware.choose("bf16")
    model = hardware.place(awaken(small_model(name)))
    batch = [random_input(128, 160, [[20, 10, 90, 100]], seed) for seed in (0, 1)]
    with hardware.autocast():
        losses = losses_of(model, batch)
    assert {loss.dtype for loss in losses.values()} == {torch.float32}
    sum(losses.values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    with torch.no_grad(), hardware.autocast():
        found = model.eval()(batch[:1])[0]["instances"]
    for values in (found.scores, found.pred_boxes.tensor):
        assert values.dtype == torch.float32
        assert not torch.equal(values, values.bfloat16().float())
