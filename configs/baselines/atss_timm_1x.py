from ..common.backbones import use_timm
from .atss_R_50_1x import data, model, optimizer, schedule, train

use_timm(model, train, "resnet50.tv_in1k")
