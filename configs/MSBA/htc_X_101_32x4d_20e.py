from ..baselines.htc_X_101_32x4d_20e import data, model, optimizer, schedule, train
from ..common.necks import use_msba

use_msba(model)
