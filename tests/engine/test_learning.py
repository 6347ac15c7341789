"""Both headline models learn, through the training command, on the device at hand."""

import pytest
import torch

from tests.helpers import metrics_of, shrinking, train

FROM_SCRATCH = [
    "train.init_checkpoint=''",
    "train.from_scratch=True",
    "model.backbone.bottom_up.norm=BN",
    "model.backbone.bottom_up.freeze_at=0",
]
SHAPES = ["data.augmentations=[]", "data.test_size=[160,160]", "optimizer.lr=0.01", "schedule.clip_norm=10.0"]
SMALL_OBJECTS = {
    "MSBA/faster_rcnn_R_50_1x.py": [
        "model.proposal_generator.anchor_scale=4.0",
        "model.proposal_generator.pre_nms_topk=[200,200]",
        "model.roi_heads.batch_size_per_image=32",
    ],
    "BFT/atss_R_50_1x.py": ["model.head.anchor_scale=4.0"],
}


@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("name", SMALL_OBJECTS)
def test_300_steps_find_shapes_in_unseen_images(name, precision, shapes, tmp_path, request):
    if precision == "fp16" and not torch.cuda.is_available():
        pytest.skip("float16 is for GPUs")
    size = [] if request.config.getoption("--full-size") else shrinking(name)
    steps = ["train.max_iter=300", "train.checkpoint_period=0", f"train.precision={precision}"]
    assert (
        train(shapes, tmp_path, *FROM_SCRATCH, *SHAPES, *SMALL_OBJECTS[name], *size, *steps, config=name) == 0
    )
    assert metrics_of(tmp_path)[-1]["bbox/AP50"] > 15
