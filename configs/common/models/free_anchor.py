from d2necks.modeling import FreeAnchorHead

from .retinanet import model

model.head._target_ = FreeAnchorHead
