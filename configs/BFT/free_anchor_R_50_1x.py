from ..baselines.free_anchor_R_50_1x import data, model, optimizer, schedule, train
from ..common.necks import add_bft

add_bft(model)
