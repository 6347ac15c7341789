from ..common.necks import use_msba
from .fpn_atss_R_50 import data, model, optimizer, schedule, train

use_msba(model)
