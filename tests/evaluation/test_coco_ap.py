import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from d2necks.data import masks
from d2necks.data.dataset import OBJECT, LabelledImage, Split
from d2necks.data.layout import DataSource
from d2necks.evaluation.coco_ap import average_precision
from d2necks.evaluation.detections import Detections
from d2necks.evaluation.error_analysis import analyse
from tests.data.test_readers import write_coco
from tests.helpers import shared

NAMES = ["AP", "AP50", "AP75", "APs", "APm", "APl"]


def converted(truth, results, task="bbox"):
    labels = {c["id"]: index for index, c in enumerate(truth["categories"])}
    images, detections = [], []
    for image in sorted(truth["images"], key=lambda image: image["id"]):
        own, found = (
            [x for x in xs if x["image_id"] == image["id"]] for xs in (truth["annotations"], results)
        )
        objects = np.array(
            [(a["bbox"], labels[a["category_id"]], a["iscrowd"], a["area"]) for a in own], OBJECT
        )
        size, segm = (image["height"], image["width"]), task == "segm"
        stored = [masks.store(json.dumps(a["segmentation"]).encode(), *size) for a in own] if segm else None
        images.append(LabelledImage("", image["id"], *size, objects, stored))
        rows = [[*r.get("bbox", [0] * 4), r["score"], labels[r["category_id"]]] for r in found]
        detections.append(
            Detections(np.reshape(rows, (-1, 6)), [r["segmentation"] for r in found] if segm else None)
        )
    return Split.of(images), detections


def ours(truth, results, max_detections=100, task="bbox"):
    names = [c["name"] for c in truth["categories"]]
    return average_precision(*converted(truth, results, task), names, max_detections, task)


def made_up(seed, objects=150):
    random = np.random.default_rng(seed)
    annotations, results = [], []
    for index in range(1, objects + 1):
        box = np.concatenate(
            [random.uniform(0, 300, 2), random.uniform(5, 180) * random.uniform(0.7, 1.3, 2)]
        )
        where = {"image_id": int(random.integers(1, 9)), "category_id": int(random.choice([2, 5, 9]))}
        extras = {"id": index, "iscrowd": int(random.random() < 0.1), "area": 0.7 * box[2] * box[3]}
        annotations.append(where | extras | {"bbox": box.tolist()})
        for _ in range(random.integers(3)):
            near = box + random.normal(0, 0.08, 4) * box[[2, 3, 2, 3]]
            results.append(where | {"bbox": near.tolist(), "score": round(random.random(), 2)})
    images = [{"id": i, "height": 500, "width": 500} for i in range(1, 10)]
    categories = [{"id": i, "name": f"c{i}"} for i in (2, 5, 7, 9)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}, results


@pytest.mark.parametrize("seed", range(4))
def test_equals_pycocotools(seed):
    truth, results = made_up(seed)
    found = ours(truth, results)
    coco = COCO()
    coco.dataset = truth
    coco.createIndex()
    reference = COCOeval(coco, coco.loadRes(results), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert [found[name] for name in NAMES] == pytest.approx(100 * reference.stats[:6], abs=1e-9)
    assert found["AP-c5"] == pytest.approx(100 * reference.eval["precision"][:, :, 1, 0, -1].mean(), abs=1e-9)
    assert np.isnan(found["AP-c7"])


@pytest.mark.parametrize(
    ("name", "truth", "results"),
    [
        ("voc100", "gt.json", "results.json"),
        ("cocoapi100", "instances_val2014_100.json", "instances_val2014_fakebbox100_results.json"),
        ("cocoapi100", "instances_val2014_100.json", "instances_val2014_fakesegm100_results.json"),
    ],
)
def test_equals_stored_figures_on_real_labels(name, truth, results):
    folder, task = shared("eval"), "segm" if "segm" in results else "bbox"
    truth, results = (json.loads((folder / name / file).read_text()) for file in (truth, results))
    found = ours(truth, results, task=task)
    expected = json.loads((folder / "expected.json").read_text())[f"{name}_{task}"]
    assert [found[key] / 100 for key in NAMES] == pytest.approx([expected[key] for key in NAMES], abs=1e-9)
    reported = analyse(*converted(truth, results, task), len(truth["categories"]), 100, task).summary
    assert {key: value / 100 for key, value in reported.items()} == pytest.approx(expected, abs=1e-9)


def test_annotation_ids_from_0_do_not_lower_ap(tmp_path):
    write_coco(tmp_path, "val.json", "a.jpg")
    split = DataSource(str(tmp_path)).load(val_only=True).val
    perfect = Detections(np.column_stack([split.objects["box"], [0.9, 0.8], split.objects["label"]]))
    assert average_precision(split, [perfect], ["a", "b"])["AP"] == pytest.approx(100)


def test_no_detections_score_zero():
    assert ours(made_up(0)[0], [])["AP"] == 0


def test_no_objects_have_no_ap():
    truth, results = made_up(0)
    assert np.isnan(ours(truth | {"annotations": []}, results)["AP"])


def test_a_crowded_image_can_score_100():
    truth, _ = made_up(0)
    same = {"image_id": 1, "category_id": 2, "iscrowd": 0, "area": 4, "score": 0.9}
    truth["annotations"] = [same | {"bbox": [2.5 * i, 0, 2, 2]} for i in range(200)]
    assert ours(truth, truth["annotations"], 300)["AP"] == pytest.approx(100)
    assert ours(truth, truth["annotations"], 100)["AP"] == pytest.approx(50.5, abs=0.1)
