from ..baselines.htc_R_101_20e import data, model, optimizer, schedule, train
from ..common.necks import use_msba

use_msba(model)
