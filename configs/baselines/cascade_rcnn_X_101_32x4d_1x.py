from ..common.backbones import use_resnext_101
from .cascade_rcnn_R_50_1x import data, model, optimizer, schedule, train

use_resnext_101(model, train, groups=32)
