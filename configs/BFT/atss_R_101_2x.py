from ..baselines.atss_R_101_2x import data, model, optimizer, schedule, train
from ..common.necks import add_bft

add_bft(model)
