from ..common.necks import add_bft
from .faster_rcnn_R_50_1x import data, model, optimizer, schedule, train

add_bft(model)
