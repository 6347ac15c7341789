"""With the same weights and inputs, the baseline configs compute what MMDetection 3.3's do."""

from pathlib import Path

import pytest
import torch
from detectron2.structures import Boxes, Instances

from d2necks.engine.weights import load_exactly
from tests.helpers import assert_same_detections, losses_of, relative_error, small_model

SMALL = [
    "model.backbone.bottom_up.depth=18",
    "model.backbone.bottom_up.width=4",
    "model.backbone.necks.0.out_channels=8",
    "model.max_detections=100",
]
DETECTORS = {
    "atss": ["model.backbone.necks.0.in_channels=[8,16,32]", "model.head.score_threshold=0.05"],
    "faster_rcnn": [
        "model.backbone.necks.0.in_channels=[4,8,16,32]",
        "model.proposal_generator.batch_size_per_image=100000",
        "model.proposal_generator.post_nms_topk=[1000,1000]",
        "model.roi_heads.batch_size_per_image=100000",
        "model.roi_heads.fc_dims=[16,16]",
        "model.roi_heads.score_threshold=0.05",
    ],
}


@pytest.fixture(params=DETECTORS)
def case(request):
    expected = torch.load(Path(__file__).with_name(f"{request.param}.pth"), weights_only=True)
    model = small_model(f"baselines/{request.param}_R_50_1x.py", *SMALL, *DETECTORS[request.param])
    load_exactly(model, expected["weights"], "the fixture")
    batch = [
        x
        | {"instances": Instances(x["image"].shape[1:], gt_boxes=Boxes(x["boxes"]), gt_classes=x["classes"])}
        for x in expected["inputs"]
    ]
    return model, batch, expected


def test_losses_and_gradients(case):
    model, batch, expected = case
    losses = losses_of(model, batch)
    torch.testing.assert_close(losses, expected["losses"], rtol=1e-4, atol=0)
    sum(losses.values()).backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    assert gradients.keys() == expected["gradients"].keys()
    errors = {
        name: relative_error(gradients[name], g) for name, g in expected["gradients"].items() if g.any()
    }
    assert {name: error for name, error in errors.items() if not error < 1e-4} == {}


def test_detections(case):
    model, batch, expected = case
    with torch.no_grad():
        outputs = model.eval()(batch)
    for output, x in zip(outputs, expected["detections"], strict=True):
        theirs = Instances(
            (0, 0), pred_boxes=Boxes(x["boxes"]), scores=x["scores"], pred_classes=x["classes"]
        )
        assert_same_detections(output["instances"], theirs, rtol=1e-4, atol=1e-4)
