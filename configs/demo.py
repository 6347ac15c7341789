"""A tiny ATSS with both necks, trained from scratch on the drawn shapes."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T

from .common.necks import add_bft, use_msba
from .quick.fpn_atss_R_18 import data, model, optimizer, schedule, train

model.backbone.bottom_up.update(depth=10, width=16)
model.backbone.necks[0].update(in_channels=[32, 64, 128], out_channels=32)
use_msba(model)
add_bft(model)

data.augmentations = [L(T.RandomFlip)(), L(T.RandomFlip)(horizontal=False, vertical=True)]
data.test_size = [160, 160]

train.update(epochs=8, from_scratch=True, init_checkpoint="", log_period=50)
schedule.update(base_lr=4e-3, warmup_steps=50)
