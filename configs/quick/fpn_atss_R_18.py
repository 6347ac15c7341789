"""A recipe for a few hundred images on a CPU. Give it `data.root`."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T

from d2necks.data.augmentations import RandomWindow, RandomZoom

from ..common.models.atss import model
from ..common.schedule_fine_tuning import optimizer, schedule, train

model.backbone.bottom_up.update(depth=18, norm="BN")
model.backbone.necks[0].update(in_channels=[128, 256, 512], out_channels=64)
model.backbone.norm_between = "GN"
model.head.update(convs=2, anchor_scale=4.0, box_loss_weight=4.0)
model.max_detections = None

# Small windows of images at about the test scale: small objects stay visible, and steps stay cheap.
data = dict(
    root="",
    augmentations=[
        L(RandomZoom)(long=416, low=0.6, high=1.3),
        L(RandomWindow)(size=224, focus=0.8),
        L(T.RandomFlip)(prob=0.5),
    ],
    class_balance=0.5,
    batch_by_shape=False,
    test_size=[448, 448],
)

train.init_checkpoint = "timm/resnet18.a1_in1k"
