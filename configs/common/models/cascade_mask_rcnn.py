from .cascade_rcnn import model

model.roi_heads.masks = True
