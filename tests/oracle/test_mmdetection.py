"""Given MMDetection 3.3's checkpoint and inputs, the baseline configs compute what it does."""

import copy
import json
import re
from pathlib import Path

import pytest
import torch
from detectron2.structures import BitMasks, Boxes, Instances
from pycocotools.mask import decode

from d2necks.data.mapper import InferenceMapper
from d2necks.engine.schedule import peak_lr
from d2necks.engine.targets import outline
from d2necks.engine.weights.from_mmdetection import from_mmdetection
from d2necks.evaluation.cost import count_parameters
from tests.helpers import (
    assert_same_detections,
    config_with,
    losses_of,
    relative_error,
    started_from,
)
from tests.oracle import cases, seeded

FIXTURES = Path(__file__).with_name("fixtures")
TOLERANCE = 1e-4
LOSS_NAMES = [
    (r"^s(\d)\.(.*)", r"\2_stage\1"),
    (r"loss_rpn_bbox", "loss_rpn_loc"),
    (r"loss_bbox", "loss_box_reg"),
    (r"(\w+)_bag_loss", r"loss_\1_bag"),
    (r"_seg$", ""),
]


def narrowed(name):
    """Our side of `small_config` in make_fixtures.py."""
    model = config_with(name=name)["model"]
    bottom_up, neck = model["backbone"]["bottom_up"], model["backbone"]["necks"][0]
    if "depth" in bottom_up:
        width, full = cases.STEM, 64
        changes = {"backbone.bottom_up.group_width": 1}
    else:
        width, full = cases.TRANSFORMER_WIDTH, 96 if "Swin" in name else 64
        changes = {"backbone.bottom_up.drop_path": 0}
    changes |= {
        "backbone.bottom_up.width": width,
        "backbone.necks.0.in_channels": [channels * width // full for channels in neck["in_channels"]],
        "backbone.necks.0.out_channels": cases.CHANNELS,
        "max_detections": cases.DETECTIONS,
    }
    if "roi_heads" in model:
        changes |= {
            "proposal_generator.pre_nms_topk": [cases.PROPOSALS_A_LEVEL] * 2,
            "proposal_generator.post_nms_topk": [cases.PROPOSALS] * 2,
            "roi_heads.batch_size_per_image": cases.ROIS,
            "roi_heads.fc_dims": [cases.FC] * 2,
        }
        if "semantic_classes" in model["roi_heads"]:
            changes["roi_heads.semantic_classes"] = seeded.SEMANTIC_CLASSES
    overrides = [f"model.{key}={value}" for key, value in changes.items()]
    return config_with(f"data.num_classes={len(seeded.CLASSES)}", *overrides, name=name)


def checkpoint_of(case):
    """The fixture, and the checkpoint that MMDetection would save of its model."""
    expected = torch.load(FIXTURES / f"{case}.pth", weights_only=True)
    meta = {"cfg": expected["config"], "dataset_meta": {"classes": tuple(seeded.CLASSES)}}
    return expected, {
        "meta": meta,
        "state_dict": seeded.weights(json.loads(expected["shapes"]), expected["config"]),
    }


def batch():
    return [
        x
        | {
            "instances": Instances(
                x["image"].shape[1:],
                gt_boxes=Boxes(x["boxes"]),
                gt_classes=x["classes"],
                gt_masks=BitMasks(x["masks"]),
            )
        }
        for x in seeded.inputs()
    ]


@pytest.fixture(params=cases.CASES, scope="module")
def case(request, tmp_path_factory):
    expected, checkpoint = checkpoint_of(request.param)
    file = tmp_path_factory.mktemp("mmdetection") / "epoch_12.pth"
    torch.save(checkpoint, file)
    config = narrowed(f"baselines/{cases.CASES[request.param][0]}.py")
    return started_from(file, config, seeded.CLASSES), checkpoint, expected


def test_backbone_and_neck(case):
    model, _, expected = case
    with torch.no_grad():
        images = model.eval().extract(batch())[0].tensor
        maps = [*list(model.backbone.bottom_up(images).values())[-3:], *model.backbone(images).values()]
    errors = [
        relative_error(seeded.sketch(x), theirs) for x, theirs in zip(maps, expected["maps"], strict=True)
    ]
    assert max(errors) < TOLERANCE


def assert_detects(found, theirs):
    """MMDetection's R-CNNs keep boxes with no area, and we do not."""
    reference = Instances(
        (0, 0), pred_boxes=Boxes(theirs["boxes"]), scores=theirs["scores"], pred_classes=theirs["classes"]
    )
    kept = reference.pred_boxes.nonempty()
    assert kept.sum() > 10
    found = found[: int(kept.sum())] if not kept.all() else found
    # A coordinate near 0 is the difference of two larger numbers, so its error is measured against a pixel.
    assert_same_detections(found, reference[kept], rtol=TOLERANCE, atol=TOLERANCE)
    if "masks" in theirs:
        masks = torch.from_numpy(decode(theirs["masks"])).permute(2, 0, 1)[kept]
        assert 0 < masks.sum() < found.pred_boxes.area().sum()
        assert (found.pred_masks != masks).sum() <= TOLERANCE * masks.sum()


def test_detections(case):
    model, _, expected = case
    with torch.no_grad():
        outputs = model.eval()(batch())
        for output, theirs in zip(outputs, expected["detections"], strict=True):
            assert_detects(output["instances"], theirs)
        if "with_flip" in expected:
            image = batch()[0]["image"].permute(1, 2, 0).numpy()
            views = InferenceMapper(image.shape[:2], flip=True)(image)
            assert_detects(model([views])[0]["instances"], expected["with_flip"])


@pytest.mark.parametrize("kind", seeded.BATCHES)
def test_losses_and_gradients(case, kind):
    model, checkpoint, expected = case
    theirs = {}
    for name, value in expected[kind]["losses"].items():
        for pattern, replacement in LOSS_NAMES:
            name = re.sub(pattern, replacement, name)
        theirs[name] = value
    last_layers = "cls_score|bbox_pred|centerness|objectness_logits|anchor_deltas|predictor|logits"
    for variant in (copy.deepcopy(model), seeded.in_float64(copy.deepcopy(model), last_layers)):
        with seeded.same_samples():
            losses = losses_of(variant, [batch()[i] for i in seeded.BATCHES[kind]])
        assert {name: x.item() for name, x in losses.items()} == pytest.approx(theirs, rel=TOLERANCE, abs=0)
    sum(losses.values()).backward()

    # Backward through the loader's conversion gives our gradients MMDetection's names and order.
    leaves = {name: x.double().requires_grad_() for name, x in checkpoint["state_dict"].items()}
    converted = from_mmdetection("", leaves, checkpoint["meta"], None).tensors
    trained = {name: p.grad for name, p in variant.named_parameters() if p.requires_grad}
    torch.autograd.backward([converted[name] for name in trained], list(trained.values()))
    gradients = dict(zip(expected[kind]["trained"].split(), expected[kind]["gradients"], strict=True))
    assert gradients.keys() == {name for name, x in leaves.items() if x.grad is not None}
    # A bias before a softmax or a batch norm has no gradient but rounding.
    floor = 1e-9 * expected[kind]["gradients"].norm()
    errors = {
        name: (seeded.sketch(leaves[name].grad) - g).norm() / g.norm().clamp(min=floor)
        for name, g in gradients.items()
    }
    assert {name: error for name, error in errors.items() if not error < TOLERANCE} == {}


@pytest.mark.parametrize(("name", "theirs"), json.loads((FIXTURES / "recipes.json").read_text()).items())
def test_size_and_recipe(name, theirs):
    config = config_with(name=f"baselines/{name}.py")
    optimizer, schedule, epochs = config["optimizer"], config["schedule"], config["train"]["epochs"]
    assert theirs == {
        "parameters": count_parameters(outline(config)),
        "optimizer": [optimizer["_target_"].rpartition(".")[2], peak_lr(config), optimizer["weight_decay"]],
        "clip_norm": schedule["clip_norm"],
        "warmup": [schedule["warmup_steps"], schedule["warmup_factor"]],
        "epochs": pytest.approx([epochs * share for share in (*schedule["drops"], 1)]),
    }
