from d2necks.modeling import RetinaNetHead

from .atss import model

model.backbone.necks[0].extra_levels = "input_conv"
model.head._target_ = RetinaNetHead
