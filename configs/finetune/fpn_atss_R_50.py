"""A recipe for a few hundred to a few thousand images on one GPU. Give it `data.root`."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T

from d2necks.data.augmentations import RandomWindow, RandomZoom

from ..common.models.atss import model
from ..common.schedule_fine_tuning import optimizer, schedule, train

model.backbone.norm_between = "GN"
model.head.update(anchor_scale=4.0, box_loss_weight=4.0)
model.max_detections = None

data = dict(
    root="",
    augmentations=[
        L(RandomZoom)(long=768, low=0.6, high=1.3),
        L(RandomWindow)(size=448, focus=0.8),
        L(T.RandomFlip)(prob=0.5),
    ],
    class_balance=0.5,
    batch_by_shape=False,
    test_size=[800, 800],
)

schedule.update(base_lr=1e-3, backbone_lr_factor=0.1)
