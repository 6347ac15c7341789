from ..baselines.mask_rcnn_R_50_dcn_1x import data, model, optimizer, schedule, train
from ..common.necks import use_msba

use_msba(model)
