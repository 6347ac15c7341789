from ..common.necks import add_dyhead
from .atss_R_50_1x import data, model, optimizer, schedule, train

add_dyhead(model)
