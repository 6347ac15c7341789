from ..baselines.atss_timm_1x import data, model, optimizer, schedule, train
from ..common.necks import add_bft

add_bft(model)
