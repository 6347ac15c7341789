from ..common.backbones import use_deformable, use_resnext_101
from ..common.schedules import use_schedule
from .atss_R_50_1x import data, model, optimizer, schedule, train

use_resnext_101(model, train, groups=32)
use_deformable(model)
use_schedule(train, schedule, "2x")
