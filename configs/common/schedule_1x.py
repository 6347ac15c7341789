from dataclasses import asdict

from detectron2.config import LazyCall as L
from torch.optim import SGD

from d2necks.engine.settings import ScheduleSettings, TrainSettings

# MMDetection's 1x: 12 epochs at batch 16, with drops after the 8th and the 11th.
train = asdict(TrainSettings(epochs=12, batch_size=16, init_checkpoint="timm/resnet50.tv_in1k"))
schedule = asdict(ScheduleSettings(base_lr=0.02, drops=[8 / 12, 11 / 12]))
optimizer = L(SGD)(lr=None, momentum=0.9, weight_decay=1e-4)
