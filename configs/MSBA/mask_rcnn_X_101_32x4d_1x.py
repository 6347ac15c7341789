from ..baselines.mask_rcnn_X_101_32x4d_1x import data, model, optimizer, schedule, train
from ..common.necks import use_msba

use_msba(model)
