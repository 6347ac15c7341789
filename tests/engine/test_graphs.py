"""What is replayed as a CUDA graph gives what plain calls give."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from detectron2.utils.events import EventStorage

from d2necks import Predictor
from d2necks.engine.graphs import SIGHTS, can_replay, replay_as_graphs
from d2necks.engine.hardware import Hardware
from d2necks.engine.step import Stepper
from d2necks.modeling import FPN, NeckBackbone, ResNet
from tests.helpers import (
    assert_same_detections,
    awaken,
    needs_a_gpu,
    random_input,
    relative_error,
    small_model,
)

TRAINED_NORMS = ["model.backbone.bottom_up.norm=BN"]
FIT = {
    "MSBA/atss_bft_R_50_1x.py": TRAINED_NORMS,
    "MSBA/mask_rcnn_Swin_T_1x.py": ["model.backbone.bottom_up.drop_path=0.3"],
    "MSBA/retinanet_PVT_T_1x.py": [],
    "MSBA/htc_R_50_1x.py": [],
    "baselines/atss_dyhead_R_50_1x.py": [],
    "BFT/atss_X_101_32x4d_dcnv2_2x.py": [],
}


@pytest.mark.parametrize("name", FIT)
def test_our_own_dense_parts_are_replayed(name):
    assert [can_replay(part) for part in small_model(name).dense_parts] == [True, True]


def test_a_part_that_waits_for_other_ranks_is_not():
    model = small_model("MSBA/retinanet_R_50_1x.py", "model.backbone.necks.0.norm=SyncBN")
    assert [can_replay(part) for part in model.dense_parts] == [False, True]


def test_nor_is_a_user_s_neck():
    class Mine(FPN):
        pass

    for neck, expected in ((FPN, True), (Mine, False)):
        backbone = NeckBackbone(ResNet(10, width=16), [neck([16, 32, 64, 128], 32)])
        assert can_replay(backbone) == expected


def state_of(model):
    gradients = [p.grad.flatten() for p in model.parameters() if p.requires_grad]
    return torch.cat(gradients), torch.cat([x.flatten().float() for x in model.buffers()])


@needs_a_gpu
@pytest.mark.parametrize(
    ("name", "precision"), [*((name, "fp32") for name in FIT), (next(iter(FIT)), "bf16")]
)
def test_steps_of_two_shapes_that_accumulate(name, precision):
    hardware = Hardware.choose(precision)
    # With no proposals but the true boxes, rounding cannot change which RoIs are sampled.
    few = [] if "atss" in name or "retinanet" in name else ["model.proposal_generator.post_nms_topk=[0,50]"]
    models = [hardware.place(awaken(small_model(name, *FIT[name], *few))) for _ in range(2)]
    plain, replayed = models
    replay_as_graphs(replayed)
    steppers = [Stepper(x, torch.optim.SGD(x.parameters(), 0.003), hardware, 2, 1.0) for x in models]
    for step in range(SIGHTS + 2):
        width = 160 + 64 * (step % 2)
        batch = [random_input(128, width, [[20 + i, 10, 90, 100]], seed=4 * step + i) for i in range(4)]
        losses = []
        for stepper in steppers:
            torch.manual_seed(step)
            with (
                EventStorage(),
                torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
            ):
                losses.append(stepper(batch)["total_loss"])
        (gradient, buffers), (true_gradient, true_buffers) = state_of(replayed), state_of(plain)
        assert losses[1] == pytest.approx(losses[0], rel=1e-5)
        assert relative_error(buffers, true_buffers) < 1e-5
        assert relative_error(gradient, true_gradient) < (1e-4 if precision == "fp32" else 0.03)
        replayed.load_state_dict(plain.state_dict())
    assert [len(part.forward.recordings) for part in replayed.dense_parts] == [2, 2]


@needs_a_gpu
def test_threads_share_a_predictor(shapes, trained):
    plain, replayed = Predictor(trained, cuda_graphs=False), Predictor(trained)
    images = [x.image for x in plain.stream(sorted(shapes.rglob("*.[jp][pn]g"))[: 5 * SIGHTS])]
    images = [np.ascontiguousarray(x[:, : 160 - 50 * (i % 2)]) for i, x in enumerate(images)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(replayed, images))
    assert len(replayed.model.backbone.forward.recordings) == 2
    for own, image in zip(found, images, strict=True):
        assert_same_detections(own, plain(image))
