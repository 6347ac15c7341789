from ..common.necks import use_nasfpn
from .free_anchor_R_50_1x import data, model, optimizer, schedule, train

use_nasfpn(model)
