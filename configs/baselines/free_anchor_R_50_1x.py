from ..common.data import data
from ..common.models.free_anchor import model
from ..common.schedule_1x import optimizer, schedule, train

schedule.update(base_lr=0.01, clip_norm=35.0)
