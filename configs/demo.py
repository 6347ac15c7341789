"""A tiny ATSS with both necks, trained from scratch on the drawn shapes."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T
from torch.optim import AdamW

from .common.models.atss import model
from .common.necks import add_bft, use_msba
from .common.schedule_fine_tuning import schedule, train

model.backbone.bottom_up.update(depth=10, norm="BN", width=16)
model.backbone.necks[0].update(in_channels=[32, 64, 128], out_channels=32)
model.head.update(convs=2, anchor_scale=4.0)
model.max_detections = None
use_msba(model)
add_bft(model)

flips = [L(T.RandomFlip)(), L(T.RandomFlip)(horizontal=False, vertical=True)]
data = dict(root="", augmentations=flips, test_size=[160, 160])

train.update(epochs=8, from_scratch=True, init_checkpoint="", log_period=50)
optimizer = L(AdamW)(lr=None, weight_decay=0.05)
schedule.warmup_steps = 50
