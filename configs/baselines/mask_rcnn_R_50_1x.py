from ..common.data import data
from ..common.models.mask_rcnn import model
from ..common.schedule_1x import optimizer, schedule, train
