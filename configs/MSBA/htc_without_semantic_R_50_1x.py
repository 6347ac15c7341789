from ..baselines.htc_without_semantic_R_50_1x import data, model, optimizer, schedule, train
from ..common.necks import use_msba

use_msba(model)
