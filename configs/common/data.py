import os

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T

from d2necks.data.augmentations import Resize

# COCO's protocol in MMDetection: one size, flips, and no background images.
data = dict(
    root=os.path.join(os.getenv("DETECTRON2_DATASETS", "datasets"), "coco"),  # noqa: PTH118
    backgrounds=False,
    augmentations=[L(Resize)(short=800, long=1333), L(T.RandomFlip)(prob=0.5)],
    test_size=[800, 1333],
)
