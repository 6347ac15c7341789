from ..baselines.retinanet_PVT_S_1x import data, model, optimizer, schedule, train
from ..common.necks import use_msba

use_msba(model)
