from ..common.necks import add_bft
from .fpn_atss_R_50 import data, model, optimizer, schedule, train

add_bft(model)
