from ..common.backbones import use_deformable, use_resnet_101
from .faster_rcnn_R_50_1x import data, model, optimizer, schedule, train

use_resnet_101(model, train)
use_deformable(model)
