from detectron2.config import LazyCall as L

from d2necks.modeling import FPN, RPN, BoxHeads, NeckBackbone, ResNet, TwoStageDetector

model = L(TwoStageDetector)(
    backbone=L(NeckBackbone)(
        bottom_up=L(ResNet)(
            depth=50, out_features=["res2", "res3", "res4", "res5"], norm="AffineFrozenBN", freeze_at=2
        ),
        necks=[
            L(FPN)(
                in_channels=[256, 512, 1024, 2048], out_channels=256, first_level=2, extra_levels="subsample"
            )
        ],
    ),
    proposal_generator=L(RPN)(channels="${..backbone.necks.0.out_channels}"),
    roi_heads=L(BoxHeads)(
        num_classes="${oc.select:data.num_classes,80}", channels="${..backbone.necks.0.out_channels}"
    ),
    pixel_mean=[123.675, 116.28, 103.53],
    pixel_std=[58.395, 57.12, 57.375],
    max_detections=100,
)
