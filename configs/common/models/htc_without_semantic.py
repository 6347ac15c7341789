from .cascade_mask_rcnn import model

model.roi_heads.update(interleave=True, mask_flow=True, rescue=True, score_threshold=0.001)
