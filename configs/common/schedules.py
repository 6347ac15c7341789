"""Functions that lengthen the 1x schedule, and the augmentations that go with longer ones."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T

from d2necks.data.augmentations import Resize


def use_schedule(train, schedule, name):
    """'20e', '2x' or '3x'."""
    train.epochs, *drops = {"20e": (20, 16, 19), "2x": (24, 16, 22), "3x": (36, 27, 33)}[name]
    schedule.drops = [epoch / train.epochs for epoch in drops]


def use_multi_scale(data):
    """As ATSS's authors train: a short side from 640 to 800."""
    data.augmentations[0].min_short = 640


def use_multi_scale_crops(data):
    """As Swin's authors train: half of the images are cropped, and all get a short side from 480 to 800."""
    crop = [
        L(Resize)(short=600, long=4200, min_short=400, step=100),
        L(T.RandomCrop)(crop_type="absolute_range", crop_size=[384, 600]),
    ]
    data.augmentations = [
        L(T.RandomFlip)(prob=0.5),
        L(T.RandomApply)(tfm_or_aug=L(T.AugmentationList)(augs=crop), prob=0.5),
        L(Resize)(short=800, long=1333, min_short=480, step=32),
    ]
    data.min_visible = 0.0
