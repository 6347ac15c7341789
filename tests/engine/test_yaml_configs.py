"""The registry's builders, in Detectron2's own trainer."""

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.data import DatasetCatalog
from detectron2.engine import DefaultTrainer
from detectron2.modeling import build_backbone, build_model
from detectron2.structures import BoxMode

from bft.d2 import add_bft_config
from d2necks.data.layout import load_dataset
from d2necks.errors import UserError
from msba.d2 import add_msba_config
from tests.helpers import assert_same_detections, metrics_of, random_input
from tests.stock import save_as_zoo, stock_config, stock_model

ADD_KEYS = {"msba": add_msba_config, "bft": add_bft_config}
RGB = {
    "INPUT.FORMAT": "RGB",
    "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
    "MODEL.PIXEL_STD": [58.4, 57.1, 57.4],
}
each_neck = pytest.mark.parametrize("neck", ADD_KEYS)
each_detector = pytest.mark.parametrize("detector", ["faster_rcnn", "retinanet"])


def config(detector, network, neck, changes=()):
    name = f"build_{'retinanet_' * (detector == 'retinanet')}{network}_{neck}_backbone"
    return stock_config(detector, {"MODEL.BACKBONE.NAME": name, **dict(changes)}, ADD_KEYS[neck])


@pytest.fixture(scope="module")
def registered(shapes):
    split = load_dataset(shapes).val
    records = [
        {
            "file_name": image.file,
            "annotations": [
                {"bbox": x["box"].tolist(), "bbox_mode": BoxMode.XYWH_ABS, "category_id": int(x["label"])}
                for x in image.objects
            ],
        }
        for image in map(split.__getitem__, range(len(split)))
    ]
    DatasetCatalog.register("shapes", lambda: records)
    yield "shapes"
    DatasetCatalog.remove("shapes")


@each_neck
@each_detector
@pytest.mark.parametrize("network", ["resnet", "swin"])
def test_the_stock_trainer_trains_the_neck(detector, network, neck, registered, tmp_path):
    changes = {
        "DATASETS.TRAIN": (registered,),
        "DATALOADER.NUM_WORKERS": 0,
        "INPUT.MIN_SIZE_TRAIN": (128,),
        "MODEL.RESNETS.NORM": "BN",
        "MODEL.BACKBONE.FREEZE_AT": 0,
        "MODEL.SWIN.WIDTH": 12,
        "SOLVER.IMS_PER_BATCH": 2,
        "SOLVER.MAX_ITER": 3,
        "SOLVER.STEPS": (),
        "OUTPUT_DIR": str(tmp_path),
    }
    DefaultTrainer(config(detector, network, neck, RGB | changes)).train()
    assert metrics_of(tmp_path)[-1]["total_loss"] > 0
    gammas = [
        x
        for name, x in torch.load(tmp_path / "model_final.pth", weights_only=False)["model"].items()
        if name.endswith("gamma")
    ]
    assert len(gammas) == {"msba": 4, "bft": 3}[neck]
    assert all(gamma.any() for gamma in gammas)


@each_neck
@each_detector
def test_a_zoo_model_takes_the_neck_and_detects_as_it_did(detector, neck, tmp_path):
    plain, extended = (
        stock_model(stock_config(detector)),
        build_model(config(detector, "resnet", neck)).eval(),
    )
    DetectionCheckpointer(extended).load(str(save_as_zoo(plain, tmp_path / "a.pkl")))
    with torch.no_grad():
        found = [model([random_input(128, 160)])[0]["instances"] for model in (extended, plain)]
    assert_same_detections(*found, rtol=0, atol=0)


def test_the_switches_are_keys():
    msba = config(
        "faster_rcnn", "resnet", "msba", {"MODEL.MSBA.SRT": False, "MODEL.MSBA.DILATIONS": [2, 3, 4]}
    )
    neck = build_backbone(msba).necks[0]
    assert (neck.srt, [conv.dilation[0] for conv in neck.mcf.cascade]) == (None, [2, 3, 4])
    assert build_backbone(config("retinanet", "resnet", "bft", {"MODEL.BFT.MRFE": False})).neck1.mrfe is None
    with pytest.raises(UserError, match=r"MODEL.FPN.NORM"):
        build_backbone(config("retinanet", "resnet", "bft", {"MODEL.FPN.NORM": "GN"}))


def test_swin_s_imagenet_weights(tmp_path):
    changes = {"MODEL.SWIN.WIDTH": 12}
    state = build_backbone(config("faster_rcnn", "swin", "msba", changes)).bottom_up.state_dict()
    torch.save({"model": state}, tmp_path / "swin.pth")
    changes["MODEL.SWIN.WEIGHTS"] = str(tmp_path / "swin.pth")
    loaded = build_backbone(config("faster_rcnn", "swin", "msba", RGB | changes)).bottom_up
    torch.testing.assert_close(loaded.state_dict(), state)
    with pytest.raises(UserError, match=r"INPUT.FORMAT RGB"):
        build_backbone(config("faster_rcnn", "swin", "msba", changes))
