from ..common.backbones import use_pvt
from .retinanet_R_50_1x import data, model, optimizer, schedule, train

use_pvt(model, train, schedule, optimizer, "tiny")
