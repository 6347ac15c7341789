from ..common.data import data
from ..common.models.retinanet import model
from ..common.schedule_1x import optimizer, schedule, train

schedule.base_lr = 0.01
