from ..common.backbones import use_swin
from ..common.schedules import use_schedule
from .atss_R_50_1x import data, model, optimizer, schedule, train

use_swin(model, train, schedule, optimizer, "tiny")
use_schedule(train, schedule, "3x")
