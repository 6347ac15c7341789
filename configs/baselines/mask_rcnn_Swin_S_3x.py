from ..common.backbones import use_swin
from ..common.schedules import use_multi_scale_crops, use_schedule
from .mask_rcnn_R_50_1x import data, model, optimizer, schedule, train

use_swin(model, train, schedule, optimizer, "small")
use_schedule(train, schedule, "3x")
use_multi_scale_crops(data)
