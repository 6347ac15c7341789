from ..baselines.mask_rcnn_Swin_T_3x import data, model, optimizer, schedule, train
from ..common.necks import use_msba

use_msba(model)
