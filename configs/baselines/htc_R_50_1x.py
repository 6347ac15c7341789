from .htc_without_semantic_R_50_1x import data, model, optimizer, schedule, train

# COCO-Stuff's label maps, which have things and stuff.
model.roi_heads.semantic_classes = 183
data.semantic_maps = "stuffthingmaps/train2017"
