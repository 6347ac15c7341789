from ..baselines.cascade_rcnn_R_50_1x import data, model, optimizer, schedule, train
from ..common.necks import use_msba

use_msba(model)
