from ..common.data import data
from ..common.models.cascade_mask_rcnn import model
from ..common.schedule_1x import optimizer, schedule, train
