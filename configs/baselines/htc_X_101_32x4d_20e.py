from ..common.backbones import use_resnext_101
from ..common.schedules import use_schedule
from .htc_R_50_1x import data, model, optimizer, schedule, train

use_resnext_101(model, train, groups=32)
use_schedule(train, schedule, "20e")
