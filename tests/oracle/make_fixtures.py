"""Stores what MMDetection computes on small seeded inputs, and its configs' sizes and recipes.

It runs in an environment of its own: see docs/development.md.
"""

import copy
import json
import sys
from functools import reduce
from pathlib import Path

import cases
import mmdet
import seeded
import torch
from mmdet.models.test_time_augs import DetTTAModel
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks, encode_mask_results
from mmdet.utils import register_all_modules
from mmengine import Config, ConfigDict, MessageHub
from mmengine.structures import InstanceData, PixelData

FIXTURES = Path(__file__).with_name("fixtures")


def load(file):
    return Config.fromfile(Path(mmdet.__file__).parent / f".mim/configs/{file}_coco.py")


def dicts(node):
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from dicts(child)


def small_config(file, changes):
    model = load(file).to_dict()["model"]
    for key, value in copy.deepcopy(changes).items():
        *parents, last = key.split(".")
        reduce(dict.get, parents, model)[last] = value
    backbone, neck = model["backbone"], next(dicts(model["neck"]))
    widths = ("in_channels", "out_channels", "feat_channels", "conv_out_channels")
    for part in dicts(model):
        part.update({key: cases.CHANNELS for key in widths if key in part})
        part.update({"num_classes": len(seeded.CLASSES)} if "num_classes" in part else {})
        part.update({"fc_out_channels": cases.FC} if "fc_out_channels" in part else {})
        part.update({"num": cases.ROIS} if part.get("add_gt_as_proposals") else {})
        if "max_per_img" in part:
            proposals = {"nms_pre": cases.PROPOSALS_A_LEVEL, "max_per_img": cases.PROPOSALS}
            part.update({"max_per_img": cases.DETECTIONS} if "score_thr" in part else proposals)
        if part.get("type") == "ATSSHead":
            part["norm_cfg"] = {"type": "GN", "num_groups": cases.CHANNELS // 4}
        if part.get("type") == "FusedSemanticHead":
            part["num_classes"] = seeded.SEMANTIC_CLASSES
    backbone["init_cfg"] = None
    if "depth" in backbone:
        backbone.update(base_channels=cases.STEM, **({"base_width": 1} if "groups" in backbone else {}))
        neck["in_channels"] = [cases.STEM * (4 if backbone["depth"] > 34 else 1) * 2**i for i in range(4)]
    else:
        backbone.update(embed_dims=cases.TRANSFORMER_WIDTH, drop_path_rate=0.0)
        factors = (1, 2, 4, 8) if "Swin" in backbone["type"] else (1, 2, 5, 8)
        neck["in_channels"] = [cases.TRANSFORMER_WIDTH * factor for factor in factors]
    return Config({"model": model})


def batch_of(model, inputs, training, flipped=False):
    samples = []
    for x in inputs:
        size = tuple(x["image"].shape[1:])
        meta = {"img_shape": size, "ori_shape": size, "scale_factor": (1.0, 1.0)}
        sample = DetDataSample(metainfo=meta | {"flip": flipped, "flip_direction": "horizontal"})
        masks = BitmapMasks(x["masks"].byte().numpy(), *size)
        sample.gt_instances = InstanceData(bboxes=x["boxes"], labels=x["classes"], masks=masks)
        sample.gt_sem_seg = PixelData(sem_seg=x["sem_seg"][None])
        samples.append(sample)
    # MMDetection's loader reads BGR.
    images = [x["image"].flip([0, 2] if flipped else [0]) for x in inputs]
    return model.data_preprocessor({"inputs": images, "data_samples": samples}, training)


def average_htc_masks(roi_head):
    """Version 3 tests with the last mask head alone. HTC's paper averages the three, as version 2 did."""
    logits, forward = [], roi_head._mask_forward
    for head in roi_head.mask_head:
        head.conv_logits.register_forward_hook(lambda _, __, output: logits.append(output))

    def every_head(*args, **kwargs):
        logits.clear()
        forward(*args, **kwargs)
        return {"mask_preds": list(logits)}

    roi_head._mask_forward = every_head


def as_plain(found):
    masks = {"masks": encode_mask_results(found.masks)} if "masks" in found else {}
    return {"boxes": found.bboxes.clone(), "scores": found.scores.clone(), "classes": found.labels} | masks


def train(model, inputs):
    model.train().zero_grad()
    with seeded.same_samples():
        raw = model(**batch_of(model, inputs, True), mode="loss")
    losses = {k: (sum(v) if isinstance(v, list) else v).sum() for k, v in raw.items() if "loss" in k}
    sum(losses.values()).backward()
    gradients = {name: seeded.sketch(p.grad) for name, p in model.named_parameters() if p.grad is not None}
    return {
        "losses": {name: loss.item() for name, loss in losses.items()},
        "trained": " ".join(gradients),
        "gradients": torch.stack(list(gradients.values())),
    }


def build(config):
    model = MODELS.build(config.model)
    shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
    drawn = {
        name: x for name, x in seeded.weights(shapes, config.pretty_text).items() if x.is_floating_point()
    }
    model.load_state_dict(drawn, strict=False)
    return seeded.in_float64(model, r"\w+_(cls|reg|centerness)|conv_logits").eval(), shapes


def record(file, changes):
    config, inputs = small_config(file, changes), seeded.inputs()
    model, shapes = build(config)
    if config.model.type == "HybridTaskCascade":
        average_htc_masks(model.roi_head)
    with torch.no_grad():
        stages = model.backbone(batch_of(model, inputs, False)["inputs"])
        maps = torch.stack([seeded.sketch(x) for x in (*stages[-3:], *model.neck(stages))])
        found = [model(**batch_of(model, [x], False), mode="predict")[0] for x in inputs]
        detections = [as_plain(x.pred_instances) for x in found]
        fixture = {"config": config.pretty_text, "shapes": json.dumps(shapes), "maps": maps}
        if "masks" not in detections[0]:
            mirrored = model(**batch_of(model, inputs[:1], False, flipped=True), mode="predict")[0]
            nms = model.test_cfg.get("rcnn", model.test_cfg).nms
            merger = DetTTAModel(module=model, tta_cfg=ConfigDict(nms=nms, max_per_img=cases.DETECTIONS))
            fixture["with_flip"] = as_plain(merger.merge_preds([[found[0], mirrored]])[0].pred_instances)
    for name, indices in seeded.BATCHES.items():
        fixture[name] = train(build(config)[0], [inputs[i] for i in indices])
    return fixture | {"detections": detections}


def recipe(file):
    config = load(file)
    optimizer, (warmup, steps) = config.optim_wrapper.optimizer, config.param_scheduler
    config.model.backbone.init_cfg = None
    parameters = list(MODELS.build(config.model).parameters())
    return {
        "parameters": sum(p.numel() for p in parameters),
        "optimizer": [optimizer.type, optimizer.lr, optimizer.weight_decay],
        "clip_norm": (config.optim_wrapper.get("clip_grad") or {}).get("max_norm"),
        "warmup": [warmup.end, warmup.start_factor],
        "epochs": [*steps.milestones, config.train_cfg.max_epochs],
    }


def runner_state():
    """What MMEngine's runner saves beside the weights. It holds objects, which torch will not load safely."""
    hub = MessageHub.get_instance("fixture")
    hub.update_scalar("train/loss", 1.5)
    return {"message_hub": hub.state_dict()}


if __name__ == "__main__":
    register_all_modules()
    for name in sys.argv[1:] or cases.CASES:
        torch.save(record(*cases.CASES[name][1:]), FIXTURES / f"{name}.pth")
    if not sys.argv[1:]:
        torch.save(runner_state(), FIXTURES / "runner_state.pth")
        lines = [f"{json.dumps(name)}: {json.dumps(recipe(file))}" for name, file in cases.PAIRS.items()]
        (FIXTURES / "recipes.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
