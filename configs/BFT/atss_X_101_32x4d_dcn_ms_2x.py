from ..baselines.atss_X_101_32x4d_dcn_ms_2x import data, model, optimizer, schedule, train
from ..common.necks import add_bft

add_bft(model)
