from ..common.data import data
from ..common.models.htc_without_semantic import model
from ..common.schedule_1x import optimizer, schedule, train
