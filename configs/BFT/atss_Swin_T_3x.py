from ..baselines.atss_Swin_T_3x import data, model, optimizer, schedule, train
from ..common.necks import add_bft

add_bft(model)
