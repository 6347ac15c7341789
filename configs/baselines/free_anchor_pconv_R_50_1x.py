from ..common.necks import add_pconv
from .free_anchor_R_50_1x import data, model, optimizer, schedule, train

add_pconv(model)
