import json
import re
import sys

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from d2necks import Predictor
from d2necks.cli import main
from d2necks.engine.onnx_model import OnnxDetector
from d2necks.export import stand_ins
from d2necks.export.agreement import agree, check_agreement
from d2necks.export.equalising import equalise, streams
from d2necks.export.graph import set_threshold, trace
from tests.export.test_files import export
from tests.helpers import (
    ROOT,
    assert_same_detections,
    awaken,
    metrics_of,
    only_error,
    random_input,
    run_process,
    small_model,
    spread_scores,
)

# Between them: every detector, every neck and every kind of backbone.
CONFIGS = [
    *(
        "MSBA/retinanet_PVT_T_1x",
        "MSBA/faster_rcnn_bft_R_50_1x",
        "MSBA/mask_rcnn_Swin_T_1x",
        "MSBA/htc_R_50_1x",
    ),
    *(
        "baselines/cascade_rcnn_R_50_dcn_1x",
        "baselines/cascade_mask_rcnn_R_50_1x",
        "BFT/atss_X_101_32x4d_dcnv2_2x",
    ),
    *("baselines/atss_timm_1x", "baselines/atss_dyhead_R_50_1x"),
    *(f"baselines/free_anchor_{neck}_R_50_1x" for neck in ("pafpn", "bfp", "hrfpn", "nasfpn", "pconv")),
]


def detections(model, x):
    with torch.no_grad():
        return model([x | {"paste_masks": False}])[0]["instances"]


@pytest.mark.parametrize("name", CONFIGS)
def test_the_graph_takes_any_size(name):
    model = spread_scores(awaken(small_model(f"{name}.py"))).eval()
    proto = trace(model)
    onnx.checker.check_model(proto)
    assert [opset.domain for opset in proto.opset_import] == [""]
    check_agreement(proto, model)
    graph = OnnxDetector(proto.SerializeToString())
    for x in (random_input(32, 40), random_input(45, 600), random_input(580, 161)):
        assert agree(detections(model, x), detections(graph, x))
    set_threshold(proto, 1.0)
    assert len(detections(OnnxDetector(proto.SerializeToString()), x)) == 0


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    file = tmp_path_factory.mktemp("onnx") / "model.onnx"
    assert export(trained, "onnx", file) == 0
    return file


def test_the_file_detects_as_its_run(shapes, trained, exported):
    ours, theirs = Predictor(exported), Predictor(trained, precision="fp32")
    assert (ours.class_names, ours.category_ids) == (theirs.class_names, theirs.category_ids)
    image = Image.open(shapes / "images/val/val_0001.jpg").resize((500, 333))
    assert_same_detections(ours(image), theirs(image), rtol=1e-3, atol=1e-3)


def test_the_docs_example_needs_no_torch(shapes, exported, tmp_path):
    (example,) = re.findall(
        r"```python\n(import json.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL
    )
    without = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'detectron2', 'd2necks', 'onnx', 'PIL']))\n"
    )
    Image.open(shapes / "images/val/val_0001.jpg").resize((301, 222)).save(tmp_path / "a.png")
    result = run_process(sys.executable, "-c", without + example, exported, tmp_path / "a.png")
    names, scores, boxes = zip(*map(json.loads, result.stdout.splitlines()), strict=True)
    predictor = Predictor(exported)
    expected = predictor(tmp_path / "a.png")
    assert list(names) == [predictor.class_names[label] for label in expected.pred_classes]
    np.testing.assert_allclose(scores, expected.scores, rtol=1e-4)
    np.testing.assert_allclose(boxes, expected.pred_boxes.tensor, atol=1e-2)


def test_a_graph_that_is_wrong_is_not_written(trained, tmp_path, capsys, monkeypatch):
    """The fault that is put in shifts BFT's upsampled maps by a pixel."""

    def shifted(x, size=None, **options):
        return stand_ins._interpolate(x.roll(1, 3) if options["mode"] == "bilinear" else x, size, **options)

    monkeypatch.setitem(stand_ins._STAND_INS, torch.nn.functional.interpolate, shifted)
    (tmp_path / "model.onnx").write_bytes(b"earlier")
    assert export(trained, "onnx", tmp_path / "model.onnx") == 1
    assert "so nothing was written" in only_error(capsys)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_int8_prints_what_it_costs(shapes, trained, exported, tmp_path, capsys):
    assert export(trained, "onnx", tmp_path / "a.onnx", "--int8") == 0
    before, after = map(float, re.findall(r"AP ([\d.]+) +[\d.]+ ms", capsys.readouterr().out))
    assert before == pytest.approx(metrics_of(trained)[-1]["bbox/AP"], abs=0.1)
    assert after > 0.8 * before
    assert (tmp_path / "a.onnx").stat().st_size < 0.7 * exported.stat().st_size
    assert len(Predictor(tmp_path / "a.onnx")(shapes / "images/val/val_0001.jpg")) > 0
    assert export(trained, "onnx", tmp_path / "b.onnx", "--int8", "data.root=gone") == 1
    assert "there is no folder gone" in only_error(capsys)


def test_equalising_changes_weights_and_no_detection():
    model, x = (
        spread_scores(small_model("baselines/faster_rcnn_X_101_32x4d_1x.py")).eval(),
        random_input(96, 128),
    )
    for name, tensor in model.state_dict().items():
        if name.endswith(("norm.weight", "norm.bias")):
            tensor.copy_(torch.randn_like(tensor).exp() / 2)
    proto = trace(model)
    before = proto.SerializeToString()
    equalise(proto, streams(proto), [{"image": x["image"].permute(1, 2, 0).numpy().copy()}])
    assert proto.SerializeToString() != before
    assert agree(detections(OnnxDetector(before), x), detections(OnnxDetector(proto.SerializeToString()), x))


def test_a_cut_or_foreign_graph_gets_one_line(shapes, exported, tmp_path, capsys):
    (tmp_path / "cut.onnx").write_bytes(exported.read_bytes()[:100_000])
    foreign = onnx.load(exported)
    foreign.ClearField("metadata_props")
    onnx.save(foreign, tmp_path / "foreign.onnx")
    for name, message in (("cut", "it is damaged"), ("foreign", "not exported by d2necks")):
        assert (
            main(["predict", str(tmp_path / f"{name}.onnx"), str(shapes), f"--output={tmp_path / 'out'}"])
            == 1
        )
        assert message in only_error(capsys)
    assert export(exported, "zoo", tmp_path / "zoo") == 1
    assert "can only predict" in only_error(capsys)
