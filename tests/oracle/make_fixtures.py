"""Stores what MMDetection computes on small seeded inputs. It runs in an environment of its own: see
docs/development.md."""

import re
from pathlib import Path

import mmdet
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.utils import register_all_modules
from mmengine import Config
from mmengine.structures import InstanceData

WIDTH, CHANNELS, CLASSES = 4, 8, 3
# Padded in the batch, empty, and with boxes that are tiny, nested or at the edge.
IMAGES = [
    ((128, 160), [[10.3, 12.1, 70.9, 90.2], [21.2, 23.3, 61.7, 70.4], [101.5, 9.6, 104.4, 12.7]]),
    ((90, 100), [[0.0, 3.2, 99.1, 88.7], [60.3, 41.1, 93.4, 63.6]]),
    ((64, 150), []),
]
RENAMES = [
    (r"^backbone\.(conv1|bn1)\.", r"backbone.stem.\1."),
    (r"^backbone\.layer(\d)", lambda m: f"backbone.res{int(m[1]) + 1}"),
    (r"^backbone\.", "backbone.bottom_up."),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
    (r"^neck\.lateral_convs\.(\d)\.conv", lambda m: f"backbone.fpn_lateral{int(m[1]) + first_level}"),
    (r"^neck\.fpn_convs\.(\d)\.conv", lambda m: f"backbone.fpn_output{int(m[1]) + first_level}"),
    (r"fpn_output([67])", r"top_block.p\1"),
    (
        r"^bbox_head\.(cls|reg)_convs\.(\d)\.(conv|gn)",
        lambda m: f"head.{m[1]}_subnet.{3 * int(m[2]) + (m[3] == 'gn')}",
    ),
    (r"reg_subnet", "bbox_subnet"),
    (r"^bbox_head\.atss_cls", "head.cls_score"),
    (r"^bbox_head\.atss_reg", "head.bbox_pred"),
    (r"^bbox_head\.atss_centerness", "head.centerness"),
    (r"^rpn_head\.rpn_conv", "proposal_generator.rpn_head.conv"),
    (r"^rpn_head\.rpn_cls", "proposal_generator.rpn_head.objectness_logits"),
    (r"^rpn_head\.rpn_reg", "proposal_generator.rpn_head.anchor_deltas"),
    (r"^roi_head\.bbox_head\.shared_fcs\.(\d)", lambda m: f"roi_heads.box_head.fc{int(m[1]) + 1}"),
    (r"^roi_head\.bbox_head\.fc_cls", "roi_heads.box_predictor.cls_score"),
    (r"^roi_head\.bbox_head\.fc_reg", "roi_heads.box_predictor.bbox_pred"),
]
LOSSES = {"loss_bbox": "loss_box_reg", "loss_rpn_bbox": "loss_rpn_loc"}


def renamed(tensors):
    out = {}
    for name, tensor in tensors.items():
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        out[name] = tensor.detach().clone()
    if scales := [out.pop(name) for name in list(out) if ".scales." in name]:
        out["head.scales"] = torch.stack(scales)
    return out


def small_model(config_file):
    model = Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs" / config_file).model
    model.backbone.update(depth=18, base_channels=WIDTH, init_cfg=None)
    model.neck.update(in_channels=[WIDTH * 2**i for i in range(4)], out_channels=CHANNELS)
    widths = {"in_channels": CHANNELS, "feat_channels": CHANNELS}
    if "bbox_head" in model:
        model.bbox_head.update(num_classes=CLASSES, norm_cfg={"type": "GN", "num_groups": 2}, **widths)
    else:
        model.rpn_head.update(widths)
        model.roi_head.bbox_roi_extractor.out_channels = CHANNELS
        model.roi_head.bbox_head.update(in_channels=CHANNELS, fc_out_channels=16, num_classes=CLASSES)
        # Samplers that take everything leave nothing to chance.
        model.train_cfg.rpn.sampler.num = model.train_cfg.rcnn.sampler.num = 100_000
    model = MODELS.build(model)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(std=(0.3 if "_reg" in name else 1) * tensor[0].numel() ** -0.5)
        elif tensor.is_floating_point():
            tensor.uniform_(*((-0.1, 0.2) if name.endswith(("bias", "mean")) else (0.7, 1.3)))
    return model


def batch_of(model, inputs, training):
    samples = []
    for x in inputs:
        size = tuple(x["image"].shape[1:])
        sample = DetDataSample(metainfo={"img_shape": size, "ori_shape": size, "scale_factor": (1.0, 1.0)})
        sample.gt_instances = InstanceData(bboxes=x["boxes"], labels=x["classes"])
        samples.append(sample)
    # MMDetection's loader reads BGR.
    return model.data_preprocessor(
        {"inputs": [x["image"].flip(0) for x in inputs], "data_samples": samples}, training
    )


def record(config_file):
    torch.manual_seed(0)
    model = small_model(config_file)
    inputs = [
        {
            "image": torch.randint(256, (3, *size), dtype=torch.uint8),
            "boxes": torch.tensor(boxes).reshape(-1, 4),
            "classes": torch.arange(len(boxes)),
        }
        for size, boxes in IMAGES
    ]
    model.train()
    raw = model(**batch_of(model, inputs, True), mode="loss")
    losses = {LOSSES.get(k, k): sum(v) if isinstance(v, list) else v for k, v in raw.items() if "loss" in k}
    sum(losses.values()).backward()
    model.eval()
    with torch.no_grad():
        found = [model(**batch_of(model, [x], False), mode="predict")[0].pred_instances for x in inputs]
    return {
        "inputs": inputs,
        "weights": renamed(model.state_dict()),
        "losses": {name: loss.detach() for name, loss in losses.items()},
        "gradients": renamed({name: p.grad for name, p in model.named_parameters() if p.grad is not None}),
        "detections": [{"boxes": x.bboxes, "scores": x.scores, "classes": x.labels} for x in found],
    }


if __name__ == "__main__":
    register_all_modules()
    for name, level in (("atss/atss", 3), ("faster_rcnn/faster-rcnn", 2)):
        first_level = level
        torch.save(record(f"{name}_r50_fpn_1x_coco.py"), Path(__file__).with_name(f"{Path(name).parent}.pth"))
