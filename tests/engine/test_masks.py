"""Whole runs with masks, and results for COCO's server."""

import json
import shutil
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from d2necks.cli import main
from d2necks.data import masks
from d2necks.data.images import read_image
from d2necks.data.layout import load_dataset
from tests.helpers import TRAIN_NET, metrics_of, only_error, run_process, shrinking, train, train_arguments

CONFIG = "quick/msba_mask_rcnn_R_18.py"
SMALL = [
    "train.from_scratch=True",
    "data.augmentations=[]",
    "data.test_size=[128,128]",
    "model.max_detections=100",
]


@pytest.fixture(scope="module")
def outlined(shapes, tmp_path_factory):
    """The drawn shapes in COCO's layout. An object's mask is the bright pixels in its box."""
    root, dataset = tmp_path_factory.mktemp("outlined"), load_dataset(shapes)
    (root / "annotations").mkdir()
    categories = [{"id": 10 * i + 5, "name": name} for i, name in enumerate(dataset.classes)]
    for name, split in {"train2017": dataset.train, "val2017": dataset.val}.items():
        (root / name).mkdir()
        images, annotations = [], []
        for image in map(split.__getitem__, range(len(split))):
            shutil.copy(image.file, root / name / f"{image.id}.jpg")
            images.append({"id": image.id, "file_name": f"{image.id}.jpg", "height": 160, "width": 160})
            for box, label, *_ in image.objects:
                x, y, w, h = box.round().astype(int)
                mask = np.zeros((160, 160), bool)
                mask[y : y + h, x : x + w] = read_image(image.file)[y : y + h, x : x + w].max(2) > 190
                place = {"id": len(annotations) + 1, "image_id": image.id, "category_id": int(10 * label + 5)}
                shape = {"bbox": box.tolist(), "area": int(mask.sum()), "segmentation": masks.encode(mask)}
                annotations.append(place | shape | {"iscrowd": 0})
        content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        (root / f"annotations/instances_{name}.json").write_text(json.dumps(content))
    return root


@pytest.fixture(scope="module")
def run(outlined, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    few = [
        "model.roi_heads.batch_size_per_image=16",
        "train.batch_size=2",
        "train.max_iter=100",
        "optimizer.lr=3e-3",
    ]
    assert train(outlined, folder, *shrinking(CONFIG), *SMALL, *few, config=CONFIG) == 0
    return folder


def pycocotools_ap(root, results, task):
    truth = COCO(root / "annotations/instances_val2017.json")
    evaluation = COCOeval(truth, truth.loadRes(results), task)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[0]


def test_predicted_masks_have_the_run_s_ap_and_are_drawn(outlined, run, tmp_path):
    flags = ["--output", str(tmp_path), "--precision=fp32", "--threshold=0.1"]
    assert main(["predict", str(run), str(outlined / "val2017"), *flags]) == 0
    results = json.loads((tmp_path / "predictions.json").read_text())
    assert metrics_of(run)[-1]["segm/AP"] == pytest.approx(pycocotools_ap(outlined, results, "segm"))
    assert metrics_of(run)[-1]["segm/AP"] > 2
    best = max(results, key=lambda result: result["score"])
    inside = masks.decode(json.dumps(best["segmentation"]), 160, 160) > 0
    drawn, plain = (read_image(f / best["file_name"]).astype(int) for f in (tmp_path, outlined / "val2017"))
    assert np.median(np.abs(drawn - plain).max(2)[inside]) > 10


def test_a_split_with_no_labels_gives_the_server_s_files(outlined, run, tmp_path, capsys):
    root = shutil.copytree(outlined, tmp_path / "coco")
    content = json.loads((root / "annotations/instances_val2017.json").read_text())
    del content["annotations"]
    (root / "annotations/image_info_test-dev2017.json").write_text(json.dumps(content))
    (root / "val2017").rename(root / "test2017")
    arguments = [
        *("train", "--eval-only", f"train.init_checkpoint={run}", f"train.output_dir={tmp_path / 'out'}"),
        *(f"data.root={root}", "data.val_json=annotations/image_info_test-dev2017.json"),
    ]
    assert main(arguments) == 1
    assert "train.submission=NAME" in only_error(capsys)
    assert main([*arguments, "train.submission=test-dev2017_msba"]) == 0
    for task, field in (("bbox", "bbox"), ("segm", "segmentation")):
        with ZipFile(tmp_path / f"out/{task}/detections_test-dev2017_msba_results.zip") as archive:
            results = json.loads(archive.read("detections_test-dev2017_msba_results.json"))
        assert results[0].keys() == {"image_id", "category_id", field, "score"}
        assert pycocotools_ap(root, results, task) == pytest.approx(
            metrics_of(run)[-1][f"{task}/AP"], abs=0.2
        )


def test_testing_in_several_views(run, tmp_path, capsys):
    views = ["data.tta_flip=True", "data.tta_sizes=[[160,160]]"]
    assert (
        main(["train", "--eval-only", f"train.init_checkpoint={run}", f"train.output_dir={tmp_path}", *views])
        == 0
    )
    assert "data.tta_flip was False and is now True" in capsys.readouterr().out
    assert 2 < metrics_of(tmp_path)[-1]["segm/AP"] != metrics_of(run)[-1]["segm/AP"]


def test_a_mask_model_needs_masks(shapes, tmp_path, capsys):
    assert train(shapes, tmp_path, config=CONFIG) == 1
    assert "config for boxes" in only_error(capsys)


def test_htc_needs_its_label_maps_and_trains_on_two_ranks(outlined, tmp_path, capsys):
    name = "MSBA/htc_R_50_1x.py"
    settings = [*shrinking(name), *SMALL, "train.max_iter=2", "train.activation_checkpointing=True"]
    assert train(outlined, tmp_path / "run", *settings, config=name) == 1
    assert "model.roi_heads.semantic_classes=0" in only_error(capsys)
    for image in (outlined / "train2017").iterdir():
        Image.fromarray(read_image(image)[..., 0] // 2).save(tmp_path / f"{image.stem}.png")
    arguments = train_arguments(
        outlined, tmp_path / "run", *settings, f"data.semantic_maps={tmp_path}", config=name
    )
    result = run_process(*TRAIN_NET, "--num-gpus=2", *arguments)
    assert result.returncode == 0, result.stderr
    assert {"loss_semantic", "loss_mask_stage2", "segm/AP"} <= metrics_of(tmp_path / "run")[-1].keys()
