from ..common.backbones import use_deformable
from .cascade_rcnn_R_50_1x import data, model, optimizer, schedule, train

use_deformable(model)
