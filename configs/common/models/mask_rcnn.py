from .faster_rcnn import model

model.roi_heads.update(masks=True, rescue=True)
