import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from d2necks.data.headers import read_header
from d2necks.data.images import read_image
from d2necks.data.layout import DataSource, load_dataset
from d2necks.errors import UserError
from tests.helpers import shared

LABELS = "0 0.25 0.5 0.1 0.2\n1 0.75 0.5 0.5 1\n"
BOXES = [[20, 20, 10, 10], [50, 0, 50, 50]]


def picture(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (100, 50)).save(file)


@pytest.fixture
def yolo(tmp_path):
    for split in ("train", "valid"):
        picture(tmp_path / split / "images/a.jpg")
        picture(tmp_path / split / "images/background.png")
        (tmp_path / split / "labels").mkdir()
        (tmp_path / split / "labels/a.txt").write_text(LABELS)
    (tmp_path / "data.yaml").write_text("train: train/images\nval: valid/images\nnames: [no, 007]\n")
    return tmp_path


def coco_file(name="a.jpg"):
    return {
        "images": [{"id": 7, "file_name": name, "width": 100, "height": 50}],
        "annotations": [
            {"id": i, "image_id": 7, "category_id": category, "bbox": list(box)}
            for i, (category, box) in enumerate(zip((3, 8), BOXES, strict=True))
        ],
        "categories": [{"id": 8, "name": "007"}, {"id": 3, "name": "no"}],
    }


def write_coco(root, file, image, content=None):
    picture(root / image)
    (root / file).parent.mkdir(parents=True, exist_ok=True)
    (root / file).write_text(json.dumps(content or coco_file()))


def assert_read_rightly(root):
    dataset = load_dataset(root)
    assert dataset.classes == ["no", "007"]
    assert not dataset.held_out
    assert set(dataset.train.files).isdisjoint(dataset.val.files)
    for split in (dataset.train, dataset.val):
        np.testing.assert_allclose(split[0].objects["box"], BOXES)
        assert split[0].objects["label"].tolist() == [0, 1]
    return dataset


@pytest.mark.parametrize(
    "description",
    [
        "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['no', '007']",
        "train: C:\\Users\\a\\set\\train\\images\nval: /home/a/set/valid/images\nnames: {0: no, 1: 007}",
        "\ufeffpath: ../set\r\ntrain: [train/images]\r\nval: valid\r\nnames:\r\n  1: 007\r\n  0: no\r\n",
    ],
)
def test_yolo_descriptions(yolo, description):
    (yolo / "data.yaml").write_bytes(description.encode())
    assert len(assert_read_rightly(yolo).train[1].objects) == 0


def test_yolo_labels_as_windows_saves_them(yolo):
    text = "\ufeff" + LABELS.replace(" ", "\t").replace("\n", " \r\n\r\n")
    (yolo / "train/labels/a.txt").write_bytes(text.encode())
    assert_read_rightly(yolo)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 0.5 0.5 0.1 0.1", "class is not one of 0 to 1"),
        ("0 50 25 10 10", "shares of the image's size"),
        ("0 0.5 0.5 nan 0.1", "shares of the image's size"),
        ("0 0,5 0,5 0,1 0,1", "expected 'class x y width height'"),
    ],
)
def test_a_wrong_yolo_line_is_named(yolo, line, cause):
    (yolo / "train/labels/a.txt").write_text(LABELS + line)
    with pytest.raises(UserError, match=f"a.txt, line 3: .*{cause}"):
        load_dataset(yolo)


@pytest.mark.parametrize(
    ("file", "image"),
    [
        ("annotations/instances_{}2017.json", "{}2017/a.jpg"),
        ("{}/_annotations.coco.json", "{}/a.jpg"),
        ("annotations/instances_{}.json", "images/{}/a.jpg"),
        ("{}.json", "{}/a.jpg"),
    ],
)
def test_coco_layouts(tmp_path, file, image):
    for split in ("train", "val"):
        write_coco(tmp_path, file.format(split), image.format(split))
    assert assert_read_rightly(tmp_path).category_ids == [3, 8]


def test_coco_val_classes_are_matched_by_name(tmp_path):
    write_coco(tmp_path, "train.json", "train/a.jpg")
    val = coco_file("images\\a.jpg") | {"categories": [{"id": 1, "name": "no"}, {"id": 0, "name": "007"}]}
    for annotation, category in zip(val["annotations"], (1, 0), strict=True):
        annotation.update(category_id=category, image_id="7")
    write_coco(tmp_path, "val.json", "val/a.jpg", val)
    assert_read_rightly(tmp_path)


def test_one_name_is_one_class_with_the_id_that_is_used(tmp_path):
    for split, name in (("train", "caf\u00e9"), ("val", " cafe\u0301")):
        content = coco_file()
        content["categories"] = [{"id": 0, "name": name}, {"id": 3, "name": name}, {"id": 8, "name": "b"}]
        write_coco(tmp_path, f"{split}.json", f"{split}/a.jpg", content)
    dataset = load_dataset(tmp_path)
    assert (dataset.classes, dataset.category_ids) == (["caf\u00e9", "b"], [3, 8])


@pytest.mark.parametrize(
    ("entry", "change", "cause"),
    [
        ("annotations", {"category_id": 4}, "category_id is not in 'categories'"),
        ("annotations", {"image_id": 1}, "image_id is not in 'images'"),
        ("annotations", {"bbox": [1, 2, 3]}, "not four finite numbers"),
        ("annotations", {"bbox": [5, 5, -1, 2]}, "negative width"),
        ("images", {"file_name": "b.jpg"}, "lists the image b.jpg"),
        ("images", {"width": 50, "height": 100}, "is 100x50, not 50x100"),
    ],
)
def test_a_wrong_coco_entry_is_named(tmp_path, entry, change, cause):
    content = coco_file()
    content[entry][0].update(change)
    write_coco(tmp_path, "train.json", "train/a.jpg", content)
    with pytest.raises(UserError, match=cause):
        load_dataset(tmp_path)


def test_val_is_not_followed_to_the_training_images(shapes, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "yolo")
    (root / "data.yaml").write_text("train: images/train\nval: gone/images/train\nnames: [a, b, c]")
    with pytest.raises(UserError, match="leads only to training images"):
        load_dataset(root)
    write_coco(tmp_path / "coco", "train.json", "images/a.jpg")
    write_coco(tmp_path / "coco", "val.json", "elsewhere/a.jpg", coco_file() | {"annotations": []})
    with pytest.raises(UserError, match="with different boxes"):
        load_dataset(tmp_path / "coco")
    assert len(load_dataset(tmp_path / "coco", val_images="elsewhere").in_both()) == 0


def test_to_evaluate_only_val_is_needed_and_takes_the_model_s_classes(tmp_path):
    write_coco(tmp_path, "annotations/instances_val2017.json", "val2017/a.jpg")
    dataset = DataSource(str(tmp_path)).load({"007": 1, "other": 2, "no": 3}, val_only=True)
    assert (len(dataset.train), dataset.val[0].objects["label"].tolist()) == (0, [2, 0])


def test_without_val_the_same_images_are_held_out_wherever_the_folder_is(shapes, tmp_path):
    held = []
    for place in ("one", "two"):
        root = shutil.copytree(shapes, tmp_path / place)
        (root / "data.yaml").write_text("train: images/train\nnames: [a, b, c]")
        dataset = load_dataset(root)
        assert (dataset.held_out, len(dataset.train), len(dataset.val)) == (True, 51, 13)
        assert set(dataset.train.files).isdisjoint(dataset.val.files)
        held.append((dataset.val.ids.tolist(), dataset.digest()))
    assert held[0] == held[1]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_rotation_applies_to_sizes_and_pixels(tmp_path, suffix):
    image, exif = Image.new("RGB", (60, 40)), Image.Exif()
    image.paste("red", (0, 0, 20, 20))
    exif[ExifTags.Base.Orientation] = 6
    file = tmp_path / f"turned.{suffix}"
    image.save(file, exif=exif)
    pixels = read_image(file)
    assert read_header(file).size() == pixels.shape[:2] == (60, 40)
    np.testing.assert_allclose(pixels[5, -5], [255, 0, 0], atol=10)


def test_aquarium_s_two_forms_have_the_same_boxes():
    root = shared("aquarium")
    forms = load_dataset(root), load_dataset(root, train_json="coco/train.json", val_json="coco/val.json")
    assert [(d.format, len(d.train), len(d.val)) for d in forms] == [("YOLO", 448, 127), ("COCO", 448, 127)]
    assert forms[0].classes == forms[1].classes
    np.testing.assert_allclose(*(d.train.objects["box"] for d in forms), atol=0.02)
    np.testing.assert_array_equal(*(d.train.objects["label"] for d in forms))
