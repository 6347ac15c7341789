from ..baselines.faster_rcnn_timm_1x import data, model, optimizer, schedule, train
from ..common.necks import use_msba

use_msba(model)
