"""Masks for a few hundred images on a CPU. Give it `data.root`."""

from ..common.models.mask_rcnn import model
from ..common.necks import use_msba
from .fpn_atss_R_18 import data, optimizer, schedule, train

model.backbone.bottom_up.update(depth=18, norm="BN")
model.backbone.necks[0].update(in_channels=[64, 128, 256, 512], out_channels=64)
model.proposal_generator.update(anchor_scale=4.0, pre_nms_topk=[500, 1000], post_nms_topk=[300, 500])
model.roi_heads.update(fc_dims=[256, 256], batch_size_per_image=64)
model.backbone.norm_between = "GN"
model.max_detections = None
use_msba(model)

schedule.base_lr = 2e-3
