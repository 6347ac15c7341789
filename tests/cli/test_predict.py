import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from d2necks import Predictor
from d2necks.cli import main
from d2necks.errors import UserError
from tests.helpers import assert_same_detections, contents_of, metrics_of, only_error


def predict(model, *inputs, output):
    return main(["predict", str(model), *map(str, inputs), "--output", str(output), "--precision", "fp32"])


def results_in(folder):
    return json.loads((folder / "predictions.json").read_text())


def test_pycocotools_gives_the_predictions_the_run_s_ap(shapes, trained, tmp_path):
    assert predict(trained, shapes / "images/val", output=tmp_path) == 0
    truth = COCO()
    truth.dataset = {"info": {}, "images": [], "annotations": [], "categories": [{"id": i} for i in range(3)]}
    for image, file in enumerate(sorted((shapes / "labels/val").iterdir()), 1):
        truth.dataset["images"].append({"id": image})
        for label, x, y, w, h in np.loadtxt(file, ndmin=2) * [1, 160, 160, 160, 160]:
            where = {
                "id": len(truth.dataset["annotations"]) + 1,
                "image_id": image,
                "category_id": int(label),
            }
            truth.dataset["annotations"].append(
                where | {"bbox": [x - w / 2, y - h / 2, w, h], "area": w * h, "iscrowd": 0}
            )
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(str(tmp_path / "predictions.json")), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert 100 * evaluation.stats[0] == pytest.approx(metrics_of(trained)[-1]["bbox/AP"])

    results = results_in(tmp_path)
    assert {(r["category_id"], r["category_name"]) for r in results} <= {
        *enumerate(["circle", "square", "triangle"])
    }
    assert results[0]["file_name"] == "val_0000.jpg"
    assert min(r["score"] for r in results) < 0.1


def test_only_confident_detections_are_drawn(shapes, trained, tmp_path):
    image = Image.open(shapes / "images/val/val_0000.jpg")
    image.save(tmp_path / "a.png")
    for threshold, unchanged in (("1", True), ("0", False)):
        command = ["predict", str(trained), str(tmp_path / "a.png"), "--output", str(tmp_path / "out")]
        assert main([*command, "--threshold", threshold]) == 0
        assert np.array_equal(Image.open(tmp_path / "out/a.png"), image) == unchanged
        assert results_in(tmp_path / "out")


def test_names_stay_apart_and_a_damaged_image_is_skipped(shapes, trained, tmp_path, capsys):
    names = ["one/a.jpg", "two/a.jpg", "two/a.bmp", "two/a.bmp.jpg", "two/é <b>.PNG"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.open(shapes / "images/val/val_0000.jpg").save(tmp_path / name)
    (tmp_path / "two/damaged.jpg").write_text("not a picture")
    assert predict(trained, tmp_path / "one", tmp_path / "two", output=tmp_path / "out") == 1
    assert "damaged.jpg" in only_error(capsys)
    assert {r["file_name"] for r in results_in(tmp_path / "out")} == set(names)
    assert len(contents_of(tmp_path / "out")) == len(names) + 1


def test_photos_are_never_overwritten(shapes, trained, tmp_path, capsys):
    photos = shutil.copytree(shapes / "images/val", tmp_path / "photos")
    (tmp_path / "link").symlink_to(photos)
    assert predict(trained, shapes / "images/train/train_0000.jpg", output=photos) == 0
    before = contents_of(photos)
    for source, output in ((photos, photos), (photos, tmp_path / "link"), (shapes / "images/val", photos)):
        assert predict(trained, source, output=output) == 1
        assert "Choose another --output" in only_error(capsys)
    assert contents_of(photos) == before


def test_an_output_inside_the_input_is_not_read_the_next_time(shapes, trained, tmp_path):
    photos = shutil.copytree(shapes / "images/val", tmp_path / "photos")
    for _ in range(2):
        assert predict(trained, photos, output=photos / "out") == 0
        assert len(contents_of(photos / "out")) == 9 + 1


def test_mistakes(shapes, trained, tmp_path, capsys):
    (tmp_path / "cut.pth").write_bytes((trained / "model_final.pth").read_bytes()[:9000])
    for model, source, message in (
        (tmp_path / "cut.pth", shapes, "it is damaged"),
        (tmp_path, shapes, "holds no checkpoint"),
        (trained, tmp_path / "a.jpg", "there is no image or folder"),
        (trained, shapes / "labels", "holds no images"),
    ):
        assert predict(model, source, output=tmp_path / "out") == 1
        assert message in only_error(capsys)
    assert not (tmp_path / "out").exists()


def test_predictor_takes_paths_arrays_and_pil_images(shapes, trained, tmp_path):
    file = tmp_path / "a.png"
    image = Image.open(shapes / "images/val/val_0001.jpg")
    image.save(file)
    predictor = Predictor(trained / "model_final.pth")
    alone = predictor(str(file))
    for found in predictor([file, image, np.asarray(image), np.zeros((30, 500, 3), np.uint8)])[:3]:
        assert_same_detections(found, alone, rtol=0, atol=0)
    with pytest.raises(UserError, match="uint8 RGB array"):
        predictor(np.zeros((3, 64, 64), np.float32))


def test_boxes_are_in_the_image_s_own_pixels(shapes, trained):
    image = Image.open(shapes / "images/val/val_0001.jpg")
    small, large = Predictor(trained)([image, image.resize((480, 480), Image.Resampling.NEAREST)])
    np.testing.assert_allclose(large.pred_boxes.tensor, 3 * small.pred_boxes.tensor, atol=1e-3)
    assert len(small) > 0
