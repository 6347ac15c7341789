from detectron2.config import LazyCall as L

from d2necks.modeling import FPN, ATSSHead, NeckBackbone, OneStageDetector, ResNet

model = L(OneStageDetector)(
    backbone=L(NeckBackbone)(
        bottom_up=L(ResNet)(
            depth=50, out_features=["res3", "res4", "res5"], norm="AffineFrozenBN", freeze_at=2
        ),
        necks=[L(FPN)(in_channels=[512, 1024, 2048], out_channels=256, first_level=3, extra_levels="conv")],
    ),
    head=L(ATSSHead)(
        num_classes="${oc.select:data.num_classes,80}", channels="${..backbone.necks.0.out_channels}"
    ),
    pixel_mean=[123.675, 116.28, 103.53],
    pixel_std=[58.395, 57.12, 57.375],
    max_detections=100,
)
