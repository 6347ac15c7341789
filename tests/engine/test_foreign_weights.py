"""Checkpoints of Detectron2 and MMDetection. tests/oracle has the numbers for MMDetection's."""

import numpy as np
import pytest
import timm
import torch
from detectron2.checkpoint import DetectionCheckpointer

from d2necks import Predictor
from d2necks.cli import main
from d2necks.data.images import read_image
from d2necks.data.mapper import InferenceMapper
from d2necks.engine.tensor_files import read_tensors
from d2necks.engine.weights import adopt, read_weights
from d2necks.engine.weights.from_detectron2 import COCO_CLASSES
from d2necks.errors import UserError
from tests.helpers import (
    assert_same_detections,
    config_with,
    metrics_of,
    random_input,
    shared,
    shrinking,
    small_config,
    started_from,
)
from tests.oracle import seeded
from tests.oracle.test_mmdetection import FIXTURES, batch, checkpoint_of, narrowed
from tests.stock import save_as_zoo, stock_config, stock_model

AS_STOCK = ["model.backbone.bottom_up.depth=50", "model.backbone.bottom_up.width=4", "data.num_classes=80"]
RESNEXT = {
    "MODEL.RESNETS.NUM_GROUPS": 4,
    "MODEL.RESNETS.STRIDE_IN_1X1": False,
    "MODEL.PIXEL_STD": [57.375, 57.12, 58.395],
}


def detections(model, x):
    with torch.no_grad():
        return model.eval()([x])[0]["instances"]


def assert_as_stock(ours, theirs, x, bgr=True):
    expected = detections(theirs, x | {"image": x["image"].flip(0) if bgr else x["image"]})
    found = detections(ours, x)[: len(expected)]
    assert_same_detections(found, expected, rtol=1e-4, atol=1e-3)
    if expected.has("pred_masks"):
        assert (found.pred_masks != expected.pred_masks).sum() <= 1e-4 * expected.pred_masks.sum()


@pytest.mark.parametrize("neck", ["baselines", "MSBA"])
@pytest.mark.parametrize("detector", ["faster_rcnn", "mask_rcnn", "cascade_mask_rcnn", "retinanet"])
def test_a_zoo_model_detects_as_it_did(detector, neck, tmp_path):
    # Detectron2's RetinaNet clips its boxes after NMS, so here NMS removes nothing.
    theirs = stock_model(stock_config(detector, {"MODEL.RETINANET.NMS_THRESH_TEST": 1.0}))
    no_nms = ["model.head.nms_threshold=1"] if detector == "retinanet" else []
    config = small_config(f"{neck}/{detector}_R_50_1x.py", *AS_STOCK, *no_nms)
    ours = started_from(save_as_zoo(theirs, tmp_path / "model_final_0a.pkl"), config, COCO_CLASSES)
    assert_as_stock(ours, theirs, random_input(128, 160))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_the_zoo_s_resnext(tmp_path, protocol):
    theirs = stock_model(stock_config("faster_rcnn", RESNEXT))
    config = small_config("BFT/faster_rcnn_R_50_1x.py", *AS_STOCK, "model.backbone.bottom_up.groups=4")
    ours = started_from(save_as_zoo(theirs, tmp_path / "x.pkl", protocol), config, COCO_CLASSES)
    assert_as_stock(ours, theirs, random_input(128, 160))


def test_the_zoo_s_deformable_stages(tmp_path):
    """Detectron2's operator needs its compiled part."""
    pytest.importorskip("detectron2._C")
    theirs = stock_model(
        stock_config("faster_rcnn", {"MODEL.RESNETS.DEFORM_ON_PER_STAGE": [False, True, True, True]})
    )
    config = small_config("MSBA/faster_rcnn_R_50_dcn_1x.py", *AS_STOCK)
    ours = started_from(save_as_zoo(theirs, tmp_path / "x.pkl"), config, COCO_CLASSES)
    assert_as_stock(ours, theirs, random_input(128, 160))


def test_a_detectron2_run_is_read_by_its_config(tmp_path):
    rgb = {
        "INPUT.FORMAT": "RGB",
        "MODEL.PIXEL_MEAN": [120.0, 110.0, 90.0],
        "MODEL.PIXEL_STD": [50.0, 60.0, 70.0],
    }
    cfg = stock_config(
        "faster_rcnn",
        rgb
        | {
            "MODEL.RESNETS.STRIDE_IN_1X1": False,
            "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS": (20.0, 20.0, 8.0, 8.0),
        },
    )
    theirs, file = stock_model(cfg), tmp_path / "model_final.pth"
    DetectionCheckpointer(theirs, str(tmp_path), save_to_disk=True).save("model_final")
    with pytest.raises(UserError, match=r"no config.yaml beside it.*train.init_style"):
        read_weights(str(file))
    (tmp_path / "config.yaml").write_text(cfg.dump())
    config = small_config("MSBA/faster_rcnn_R_50_1x.py", *AS_STOCK)
    assert_as_stock(started_from(file, config, COCO_CLASSES), theirs, random_input(128, 160), bgr=False)

    for key, value, message in [
        (
            "MODEL.ANCHOR_GENERATOR.SIZES",
            [[8], [16], [32], [64], [128]],
            r"anchor_scale=2.0, and the config has 8",
        ),
        ("MODEL.ROI_BOX_HEAD.POOLER_TYPE", "ROIAlign", "pooler_type=ROIAlign, which"),
        ("MODEL.ANCHOR_GENERATOR.SIZES", [[32], [48], [64], [96], [128]], "do not double"),
    ]:
        (tmp_path / "config.yaml").write_text(stock_config("faster_rcnn", {key: value}).dump())
        with pytest.raises(UserError, match=message):
            started_from(file, config, COCO_CLASSES)


def test_a_zoo_model_gains_a_neck_and_goes_on_through_every_command(tmp_path, capsys):
    name, root, run = "MSBA/mask_rcnn_R_50_1x.py", shared("coco"), tmp_path / "run"
    theirs = stock_model(stock_config("mask_rcnn"))
    arguments = [
        *("train", f"--config-file={name}", *shrinking(name), *AS_STOCK, f"data.root={root}"),
        *("data.test_size=[96,128]", "data.augmentations.0.short=96", "model.roi_heads.score_threshold=0"),
        *("train.batch_size=2", "train.max_iter=2", "train.checkpoint_period=1", "train.precision=fp32"),
        *("optimizer.lr=0", f"train.init_checkpoint={save_as_zoo(theirs, tmp_path / 'a.pkl')}"),
    ]
    assert main([*arguments, f"train.output_dir={tmp_path / 'zoo'}", "--eval-only"]) == 0
    assert main([*arguments, f"train.output_dir={run}"]) == 0
    assert "stride_in_1x1 is True, as the weights need" in capsys.readouterr().out
    scores = [{k: v for k, v in metrics_of(r)[-1].items() if "/AP" in k} for r in (run, tmp_path / "zoo")]
    assert "segm/AP" in scores[0]
    assert scores[0] == scores[1]

    (run / "model_final.pth").unlink()
    assert main([*arguments, f"train.output_dir={run}", "--resume"]) == 0
    assert main([*arguments, f"train.output_dir={tmp_path / 'next'}", f"train.init_checkpoint={run}"]) == 0
    x = InferenceMapper([96, 128])(read_image(min((root / "val2017").iterdir())))
    for folder in (run, tmp_path / "next"):
        assert_as_stock(Predictor(folder, precision="fp32").model, theirs, x)


def mmdetection_file(folder, case, change=lambda checkpoint: None, **options):
    checkpoint = checkpoint_of(case)[1]
    change(checkpoint)
    torch.save(checkpoint, folder / "epoch_12.pth", **options)
    return folder / "epoch_12.pth"


@pytest.mark.parametrize("case", ["retinanet_R_50_1x", "atss_R_50_1x", "mask_rcnn_R_50_1x", "htc_R_50_1x"])
def test_classes_keep_their_weights_by_name(case, tmp_path):
    file, name = mmdetection_file(tmp_path, case), f"baselines/{case}.py"
    expected = detections(started_from(file, narrowed(name), seeded.CLASSES), batch()[0])
    found = detections(started_from(file, narrowed(name), ["Owl", "cat", "dog"]), batch()[0])
    found.pred_classes = (found.pred_classes - 1) % 3
    assert_same_detections(found, expected)
    assert not found.has("pred_masks") or torch.equal(found.pred_masks, expected.pred_masks)


def test_a_new_class_starts_afresh_beside_the_known_ones(tmp_path):
    file, name = mmdetection_file(tmp_path, "atss_R_50_1x"), "baselines/atss_R_50_1x.py"
    theirs = torch.load(file)["state_dict"]["bbox_head.atss_cls.bias"].tolist()
    bias = started_from(file, narrowed(name), ["dog", "fox", "cat"]).head.cls_score.bias
    assert bias.tolist() == pytest.approx([theirs[1], -4.5951, theirs[0]], abs=1e-4)


def with_an_object(checkpoint):
    checkpoint["meta"]["hook_msgs"] = {"best_score": np.float64(0.3)}


def as_early_2020(checkpoint):
    text = (
        "model = dict(backbone=dict(style='caffe'), neck=dict(type='FPN'),\n"
        "    rpn_head=dict(anchor_scales=[8], anchor_ratios=[0.5, 1.0, 2.0],\n"
        "        anchor_strides=[4, 8, 16, 32, 64], target_stds=[1.0, 1.0, 1.0, 1.0]),\n"
        "    bbox_head=dict(type='SharedFCBBoxHead', num_classes=3, target_stds=[0.1, 0.1, 0.2, 0.2]))\n"
        "img_norm_cfg = dict(mean=[103.53, 116.28, 123.675], std=[1.0, 1.0, 1.0], to_rgb=False)\n"
    )
    checkpoint["meta"] = {"config": text, "CLASSES": tuple(seeded.CLASSES), "mmdet_version": "1.0rc1"}


def as_version_2(checkpoint):
    """Early files join a config to its bases, each under its path."""
    base = checkpoint["meta"]["cfg"].replace("data_preprocessor=", "unread=").replace("'caffe'", "'pytorch'")
    change = (
        "model = dict(backbone=dict(style='caffe'))\n"
        "img_norm_cfg = dict(mean=[103.53, 116.28, 123.675], std=[1.0, 1.0, 1.0], to_rgb=False)\n"
    )
    text = f"/configs/_base_/faster_rcnn.py\n{base}\n/configs/faster-rcnn_caffe.py\n{change}"
    checkpoint["meta"] = {"config": text, "CLASSES": tuple(seeded.CLASSES)}
    checkpoint["state_dict"] = {f"module.{name}": x for name, x in checkpoint["state_dict"].items()}


@pytest.mark.parametrize(
    ("change", "options", "style"),
    [
        (as_version_2, {"_use_new_zipfile_serialization": False}, ""),
        (with_an_object, {}, ""),
        (with_an_object, {"_use_new_zipfile_serialization": False}, ""),
        (as_early_2020, {}, ""),
        (lambda checkpoint: checkpoint.pop("meta"), {}, "caffe"),
    ],
)
def test_mmdetection_s_other_forms(tmp_path, change, options, style):
    name = "baselines/faster_rcnn_R_50_1x.py"
    expected = started_from(mmdetection_file(tmp_path, "caffe"), narrowed(name), seeded.CLASSES)
    file = mmdetection_file(tmp_path, "caffe", change, **options)
    found = started_from(file, narrowed(name), seeded.CLASSES, style)
    assert_same_detections(detections(found, batch()[1]), detections(expected, batch()[1]), rtol=0, atol=0)


def test_mmengine_s_objects_are_left_inert():
    assert "train/loss" in read_tensors(FIXTURES / "runner_state.pth")["message_hub"]["log_scalars"]


def edit(old, new):
    def change(checkpoint):
        assert old in checkpoint["meta"]["cfg"]
        checkpoint["meta"]["cfg"] = checkpoint["meta"]["cfg"].replace(old, new)

    return change


@pytest.mark.parametrize(
    ("case", "name", "change", "message"),
    [
        (
            "retinanet_R_50_1x",
            "free_anchor_R_50",
            None,
            r"model.head.box_stds=\[1.0, 1.0, 1.0, 1.0\], and the",
        ),
        ("retinanet_R_50_1x", "retinanet_R_101", None, r"it lacks backbone.bottom_up.res4.6"),
        ("mask_rcnn_R_50_1x", "faster_rcnn_R_50", None, r"the model has no roi_heads.mask_head"),
        ("faster_rcnn_R_50_1x", "cascade_rcnn_R_50", None, r"it lacks roi_heads.box_head.0"),
        ("atss_dyhead_R_50_1x", "atss_R_50", None, r"the model has no backbone.neck1"),
        ("atss_R_50_1x", "atss_R_50", edit("'ATSSHead'", "'PAAHead'"), r"bbox_head.type=PAAHead"),
        ("atss_R_50_1x", "atss_R_50", edit("base_scale=8", "base_scale=5"), r"anchor_scale=5"),
        ("caffe", "faster_rcnn_R_50", edit("sampling_ratio=0", "aligned=False"), r"aligned=False"),
        ("caffe", "faster_rcnn_R_50", edit("model = ", "model = = "), r"cannot read MMDetection's config"),
        (
            "caffe",
            "faster_rcnn_R_50",
            lambda checkpoint: checkpoint.pop("meta"),
            r"holds no config.*init_style",
        ),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_with_the_difference(tmp_path, case, name, change, message):
    file = mmdetection_file(tmp_path, case, *([change] if change else []))
    with pytest.raises(UserError, match=message):
        started_from(file, narrowed(f"baselines/{name}_1x.py"), seeded.CLASSES)


def test_a_classifier_is_not_read_in_another_style_unasked(tmp_path):
    state, name = timm.create_model("resnet18").state_dict(), "quick/fpn_atss_R_18.py"
    torch.save(state, tmp_path / "a.pth")
    config = config_with(name=name)
    caffe = started_from(tmp_path / "a.pth", config, [], "caffe")
    assert torch.equal(caffe.backbone.bottom_up.stem.conv1.weight, state["conv1.weight"].flip(1))
    assert caffe.pixel_std.flatten().tolist() == [1, 1, 1]
    with pytest.raises(UserError, match="the config has Caffe's settings"):
        started_from(tmp_path / "a.pth", config, [])
    assert started_from(tmp_path / "a.pth", config, [], "pytorch").pixel_std.min() > 57


def test_anchors_may_be_changed_on_the_command_line(tmp_path):
    file = mmdetection_file(tmp_path, "atss_R_50_1x", edit("base_scale=8", "base_scale=5"))
    notes = adopt(narrowed("baselines/atss_R_50_1x.py"), read_weights(str(file)), ["model.head.anchor_scale"])
    assert notes == ["model.head.anchor_scale is 8.0 as you asked, but the weights were trained with 5"]
