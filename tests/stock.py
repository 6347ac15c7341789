"""Small models of stock Detectron2, set up as its zoo's configs have them."""

import pickle

import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model

RCNN = {
    "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
    "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3", "res4", "res5"],
    "MODEL.FPN.IN_FEATURES": ["res2", "res3", "res4", "res5"],
    "MODEL.ANCHOR_GENERATOR.SIZES": [[32], [64], [128], [256], [512]],
    "MODEL.RPN.IN_FEATURES": ["p2", "p3", "p4", "p5", "p6"],
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 1000,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 50,
    "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
    "MODEL.ROI_HEADS.IN_FEATURES": ["p2", "p3", "p4", "p5"],
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.0,
    "MODEL.ROI_BOX_HEAD.NAME": "FastRCNNConvFCHead",
    "MODEL.ROI_BOX_HEAD.NUM_FC": 1,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 32,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 7,
    "MODEL.ROI_MASK_HEAD.NUM_CONV": 4,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 32,
}
MASK = RCNN | {"MODEL.MASK_ON": True}
MODELS = {
    "faster_rcnn": RCNN,
    "mask_rcnn": MASK,
    "cascade_mask_rcnn": MASK
    | {"MODEL.ROI_HEADS.NAME": "CascadeROIHeads", "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True},
    "retinanet": {
        "MODEL.META_ARCHITECTURE": "RetinaNet",
        "MODEL.BACKBONE.NAME": "build_retinanet_resnet_fpn_backbone",
        "MODEL.RESNETS.OUT_FEATURES": ["res3", "res4", "res5"],
        "MODEL.FPN.IN_FEATURES": ["res3", "res4", "res5"],
        "MODEL.ANCHOR_GENERATOR.SIZES": [[2 ** (5 + level + i / 3) for i in range(3)] for level in range(5)],
        "MODEL.RETINANET.SCORE_THRESH_TEST": 0.0,
    },
}


def stock_config(detector, changes=(), add_keys=lambda cfg: None):
    cfg = get_cfg()
    add_keys(cfg)
    small = {
        "MODEL.DEVICE": "cpu",
        "MODEL.RESNETS.STEM_OUT_CHANNELS": 4,
        "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 16,
        "MODEL.FPN.OUT_CHANNELS": 32,
        "TEST.DETECTIONS_PER_IMAGE": 50,
    }
    cfg.merge_from_list(
        [part for pair in (small | MODELS[detector] | dict(changes)).items() for part in pair]
    )
    return cfg


def stock_model(cfg):
    """With weights that keep its maps near a size of 1, and its scores apart."""
    model = build_model(cfg).eval()
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            gain = (
                cfg.MODEL.PIXEL_STD[0] / 57
                if "stem" in name
                else 0.2
                if "deltas" in name or "bbox_pred" in name
                else 1
            )
            gain *= 30 if "mask_head.predictor" in name else 1
            tensor.normal_(std=gain * tensor[0].numel() ** -0.5)
        elif name.endswith(("bias", "mean")):
            tensor.uniform_(-0.1, 0.1)
        elif tensor.ndim:
            tensor.uniform_(0.5, 0.9)
    return model


def save_as_zoo(model, file, protocol=2):
    """The zoo's files also hold some buffers that Detectron2 no longer saves."""
    arrays = {name: x.numpy() for name, x in model.state_dict().items()}
    arrays["proposal_generator.anchor_generator.cell_anchors.0"] = torch.zeros(3, 4).numpy()
    file.write_bytes(pickle.dumps({"model": arrays, "__author__": "Detectron2 Model Zoo"}, protocol))
    return file
