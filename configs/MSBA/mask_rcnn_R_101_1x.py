from ..baselines.mask_rcnn_R_101_1x import data, model, optimizer, schedule, train
from ..common.necks import use_msba

use_msba(model)
