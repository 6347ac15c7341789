"""A tiny ATSS with both necks, trained from scratch on the drawn shapes."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T
from torch.optim import AdamW

from .common.necks import add_bft, use_msba
from .quick.fpn_atss_R_18 import model, schedule, train

model.backbone.bottom_up.update(depth=10, width=16)
model.backbone.necks[0].update(in_channels=[32, 64, 128], out_channels=32)
del model.head.box_loss_weight
use_msba(model)
add_bft(model)

flips = [L(T.RandomFlip)(), L(T.RandomFlip)(horizontal=False, vertical=True)]
data = dict(root="", augmentations=flips, test_size=[160, 160])

train.update(epochs=8, from_scratch=True, init_checkpoint="", log_period=50)
optimizer = L(AdamW)(lr=None, weight_decay=0.05)
schedule.update(base_lr=4e-3, warmup_steps=50)
