from ..common.necks import add_bft
from .atss_R_50_1x import data, model, optimizer, schedule, train

add_bft(model)
