"""Each shipped config that MMDetection also has, with its file there."""

PAIRS = {
    "retinanet_R_18_1x": "retinanet/retinanet_r18_fpn_1x",
    "retinanet_R_50_1x": "retinanet/retinanet_r50_fpn_1x",
    "retinanet_R_101_1x": "retinanet/retinanet_r101_fpn_1x",
    "retinanet_PVT_T_1x": "pvt/retinanet_pvt-t_fpn_1x",
    "retinanet_PVT_S_1x": "pvt/retinanet_pvt-s_fpn_1x",
    "free_anchor_R_50_1x": "free_anchor/freeanchor_r50_fpn_1x",
    "atss_R_50_1x": "atss/atss_r50_fpn_1x",
    "atss_R_101_1x": "atss/atss_r101_fpn_1x",
    "atss_dyhead_R_50_1x": "dyhead/atss_r50_fpn_dyhead_1x",
    "faster_rcnn_R_50_1x": "faster_rcnn/faster-rcnn_r50_fpn_1x",
    "faster_rcnn_R_101_1x": "faster_rcnn/faster-rcnn_r101_fpn_1x",
    "faster_rcnn_R_50_dcn_1x": "dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x",
    "faster_rcnn_R_101_dcn_1x": "dcn/faster-rcnn_r101-dconv-c3-c5_fpn_1x",
    "faster_rcnn_X_101_32x4d_1x": "faster_rcnn/faster-rcnn_x101-32x4d_fpn_1x",
    "faster_rcnn_X_101_64x4d_1x": "faster_rcnn/faster-rcnn_x101-64x4d_fpn_1x",
    "mask_rcnn_R_50_1x": "mask_rcnn/mask-rcnn_r50_fpn_1x",
    "mask_rcnn_R_101_1x": "mask_rcnn/mask-rcnn_r101_fpn_1x",
    "mask_rcnn_R_50_dcn_1x": "dcn/mask-rcnn_r50-dconv-c3-c5_fpn_1x",
    "mask_rcnn_R_101_dcn_1x": "dcn/mask-rcnn_r101-dconv-c3-c5_fpn_1x",
    "mask_rcnn_X_101_32x4d_1x": "mask_rcnn/mask-rcnn_x101-32x4d_fpn_1x",
    "mask_rcnn_Swin_T_1x": "swin/mask-rcnn_swin-t-p4-w7_fpn_1x",
    "mask_rcnn_Swin_T_3x": "swin/mask-rcnn_swin-t-p4-w7_fpn_amp-ms-crop-3x",
    "mask_rcnn_Swin_S_3x": "swin/mask-rcnn_swin-s-p4-w7_fpn_amp-ms-crop-3x",
    "cascade_rcnn_R_50_1x": "cascade_rcnn/cascade-rcnn_r50_fpn_1x",
    "cascade_rcnn_R_101_1x": "cascade_rcnn/cascade-rcnn_r101_fpn_1x",
    "cascade_rcnn_R_50_dcn_1x": "dcn/cascade-rcnn_r50-dconv-c3-c5_fpn_1x",
    "cascade_rcnn_X_101_32x4d_1x": "cascade_rcnn/cascade-rcnn_x101-32x4d_fpn_1x",
    "cascade_mask_rcnn_R_50_1x": "cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x",
    "cascade_mask_rcnn_R_101_1x": "cascade_rcnn/cascade-mask-rcnn_r101_fpn_1x",
    "htc_without_semantic_R_50_1x": "htc/htc-without-semantic_r50_fpn_1x",
    "htc_R_50_1x": "htc/htc_r50_fpn_1x",
    "htc_R_101_20e": "htc/htc_r101_fpn_20e",
    "htc_X_101_32x4d_20e": "htc/htc_x101-32x4d_fpn_16xb1-20e",
}

_FPN = {"type": "FPN", "in_channels": [], "out_channels": 0, "num_outs": 5, "start_level": 1}
_FROM_C5 = _FPN | {"add_extra_convs": "on_input"}
_BFP = {"type": "BFP", "in_channels": 0, "num_levels": 5, "refine_level": 1, "refine_type": "non_local"}
_FREE_ANCHOR = PAIRS["free_anchor_R_50_1x"]

# Those that are run on both sides: our config, their file, and what replaces parts of their model.
CASES = {
    name: (name, PAIRS[name], {})
    for name in (
        *(f"{detector}_R_50_1x" for detector in ("retinanet", "free_anchor", "atss", "atss_dyhead")),
        *(f"{detector}_rcnn_R_50_1x" for detector in ("faster", "mask", "cascade", "cascade_mask")),
        *("htc_R_50_1x", "htc_without_semantic_R_50_1x"),
        *("retinanet_R_18_1x", "retinanet_R_101_1x", "retinanet_PVT_T_1x", "retinanet_PVT_S_1x"),
        *("faster_rcnn_X_101_32x4d_1x", "faster_rcnn_X_101_64x4d_1x", "faster_rcnn_R_50_dcn_1x"),
        *("mask_rcnn_Swin_T_1x", "mask_rcnn_Swin_S_3x"),
    )
} | {
    "caffe": (
        "faster_rcnn_R_50_1x",
        "faster_rcnn/faster-rcnn_r50-caffe_fpn_1x",
        {"backbone.norm_cfg.requires_grad": True},
    ),
    "dcnv2": (
        "atss_X_101_32x4d_dcnv2_2x",
        PAIRS["atss_R_101_1x"],
        {
            "backbone.type": "ResNeXt",
            "backbone.groups": 32,
            "backbone.base_width": 4,
            "backbone.dcn": {"type": "DCNv2", "deform_groups": 1, "fallback_on_stride": False},
            "backbone.stage_with_dcn": (False, True, True, True),
        },
    ),
    "pafpn": ("free_anchor_pafpn_R_50_1x", _FREE_ANCHOR, {"neck": _FROM_C5 | {"type": "PAFPN"}}),
    "bfp": ("free_anchor_bfp_R_50_1x", _FREE_ANCHOR, {"neck": [_FROM_C5, _BFP]}),
    "hrfpn": (
        "free_anchor_hrfpn_R_50_1x",
        _FREE_ANCHOR,
        {"neck": {"type": "HRFPN", "in_channels": [], "out_channels": 0, "stride": 2}},
    ),
    "nasfpn": (
        "free_anchor_nasfpn_R_50_1x",
        _FREE_ANCHOR,
        {
            "neck": _FPN | {"type": "NASFPN", "stack_times": 7, "norm_cfg": {"type": "BN"}},
            "data_preprocessor.pad_size_divisor": 128,
        },
    ),
}

# Both sides keep every layer, and make each one narrow. There are few RoIs, so that some are left out.
STEM, TRANSFORMER_WIDTH, CHANNELS, FC = 8, 12, 32, 16
PROPOSALS_A_LEVEL, PROPOSALS, ROIS, DETECTIONS = 40, 150, 48, 30
