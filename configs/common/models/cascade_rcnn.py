from d2necks.modeling import CascadeHeads

from .faster_rcnn import model

model.proposal_generator.update(inside_only=True, box_loss_beta=1 / 9, post_nms_topk=[2000, 1000])
model.roi_heads._target_ = CascadeHeads
