from ..common.backbones import use_swin
from .mask_rcnn_R_50_1x import data, model, optimizer, schedule, train

use_swin(model, train, schedule, optimizer, "tiny")
