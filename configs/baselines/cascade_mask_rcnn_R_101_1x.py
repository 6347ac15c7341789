from ..common.backbones import use_resnet_101
from .cascade_mask_rcnn_R_50_1x import data, model, optimizer, schedule, train

use_resnet_101(model, train)
