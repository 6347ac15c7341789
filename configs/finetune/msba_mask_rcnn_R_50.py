"""Masks for a few hundred to a few thousand images on one GPU. Give it `data.root`."""

from ..common.models.mask_rcnn import model
from ..common.necks import use_msba
from .fpn_atss_R_50 import data, optimizer, schedule, train

model.proposal_generator.anchor_scale = 4.0
model.roi_heads.batch_size_per_image = 256
model.backbone.norm_between = "GN"
model.max_detections = None
use_msba(model)
