import json
import os
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from d2necks.cli import main
from d2necks.data.images import read_image
from d2necks.data.layout import load_dataset
from d2necks.data.mapper import read_labelled
from d2necks.errors import UserError
from tests.data import writers
from tests.data.test_readers import coco_file, write_coco
from tests.helpers import only_error, shared, train


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))


def check(root, capsys, *more):
    status = main(["check-data", str(root), "--json", *more])
    report = json.loads(capsys.readouterr().out)
    assert status == (report["errors"] > 0)
    return report


def found(report):
    return {(os.path.basename(p["file"]), p["line"]): p["text"] for p in report["problems"]}  # noqa: PTH119


def test_aquarium_s_counts(capsys):
    report = check(shared("aquarium"), capsys)
    truth = json.loads((shared("aquarium") / "coco/train.json").read_text())
    fish = [a["bbox"] for a in truth["annotations"] if a["category_id"] == truth["categories"][0]["id"]]
    train = report["splits"]["train"]
    assert (train["images"], report["splits"]["val"]["images"], report["errors"]) == (448, 127, 0)
    assert train["by_size"] == pytest.approx({"small": 1380, "medium": 1598, "large": 346}, abs=1)
    assert train["by_class"]["fish"]["objects"] == len(fish)
    assert train["by_class"]["fish"]["mean_box"] == pytest.approx(np.mean(fish, 0), abs=0.01)


def test_every_problem_has_its_file_and_line_and_training_makes_the_same_checks(shapes, tmp_path, capsys):
    root = shutil.copytree(shapes, tmp_path / "data")
    labels, images = root / "labels/train", root / "images/train"
    lines = ["0 .5 .5 .2 .2", "", "7 .5 .5 .2 .2", "0 .5 .5 .2", "0 .5 .5 .2 .2 0.93"]
    (labels / "train_0000.txt").write_text("\n".join(lines))
    (labels / "train_0001.txt").write_text("0 .5 .5 0 .2\n1 .9 .5 .4 .2\n1 .9 .5 .4 .2\n1 1.4 .5 .1 .1")
    (labels / "train_0002.txt").rename(labels / "stray.txt")
    (labels / "train_0003.txt").write_text("0 .5 .5 .2 .2", encoding="utf-16")
    (images / "train_0004.jpg").write_bytes((images / "train_0004.jpg").read_bytes()[:2000])
    shutil.copy(images / "train_0005.jpg", root / "images/val/val_0000.jpg")
    report = check(root, capsys)
    expected = {
        ("train_0000.txt", 3): "the class is not one of 0 to 2",
        ("train_0000.txt", 4): "expected 'class x y width height'",
        ("train_0000.txt", 5): "expected 'class x y width height'",
        ("train_0001.txt", 1): "under a pixel",
        ("train_0001.txt", 2): "leaves its image",
        ("train_0001.txt", 3): "listed twice",
        ("train_0001.txt", 4): "outside its image",
        ("train_0002.jpg", None): "no label file",
        ("stray.txt", None): "has no image",
        ("train_0003.txt", 1): "not UTF-8",
        ("train_0004.jpg", None): "damaged",
        ("val_0000.jpg", None): "also trained on, so AP will be optimistic (as ",
    }
    assert found(report).keys() == expected.keys()
    assert all(expected[place] in text for place, text in found(report).items())
    assert (report["errors"], report["splits"]["train"]["images"]) == (5, 61)

    assert train(root, tmp_path / "run") == 1
    assert "check-data` lists all 5 errors" in only_error(capsys)
    assert not (tmp_path / "run").exists()
    assert train(root, tmp_path / "run", "data.skip_bad=True") == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("61 train images", "train_0004.jpg", "also trained on"))


def test_a_coco_problem_has_its_line(tmp_path, capsys):
    content = coco_file()
    content["images"].append({"id": 8, "file_name": "gone.jpg"})
    content["annotations"][1]["bbox"][2] = -4
    write_coco(tmp_path, "train.json", "a.jpg", content)
    text = json.dumps(content, indent=2)
    (tmp_path / "train.json").write_text(text)
    starts = [text[: text.rindex("{", 0, text.index(part))].count("\n") + 1 for part in ("gone.jpg", "-4")]
    problems = found(check(tmp_path, capsys))
    assert "image 8: the image is missing" in problems["train.json", starts[0]]
    assert "annotation 1: the box has a negative" in problems["train.json", starts[1]]
    (tmp_path / "train.json").write_text(text.replace("-4,", "-4"))
    assert (
        "not valid JSON"
        in found(check(tmp_path, capsys))["train.json", text[: text.index("-4")].count("\n") + 2]
    )


def test_a_voc_problem_has_its_line(tmp_path, capsys):
    writers.voc_two_folders(writers.Writer(tmp_path, 0, odd=False))
    first, second, third, *_ = sorted((tmp_path / "annotations").iterdir())
    first.write_text(first.read_text().replace("<name>ant</name>", ""))
    second.write_text(second.read_text().replace("</size>", ""))
    (tmp_path / "images" / third.with_suffix(".jpg").name).rename(tmp_path / "images/other.jpg")
    problems = found(check(tmp_path, capsys))
    assert "has no name" in problems[first.name, 5]
    assert "not valid XML" in problems[second.name, 7]
    assert "image is missing" in problems[third.name, None]
    assert "no XML file" in problems["other.jpg", None]


def test_the_sheet_has_the_labels_and_replaces_no_photo(tmp_path, capsys):
    for split in ("train", "val"):
        write_coco(tmp_path, f"{split}.json", f"{split}/a.jpg")
    sheet = read_image(check(tmp_path, capsys)["sheet"])
    # The black image is four times its size, under its caption. Its first box's left edge is at x = 20.
    assert sheet[18 + 100, 80:82].max() > 150 > sheet[18 + 100, 60:70].max()
    assert main(["check-data", str(tmp_path), f"--sheet={tmp_path / 'val/a.jpg'}"]) == 1
    assert "would be overwritten" in only_error(capsys)


def test_names_stay_text_on_the_terminal(tmp_path, capsys):
    content = coco_file()
    content["categories"][0]["name"] = "\x1b[2Jred"
    for split in ("train", "val"):
        write_coco(tmp_path, f"{split}.json", f"{split}/a.jpg", content)
    assert main(["check-data", str(tmp_path)]) == 0
    assert "\\x1b[2Jred" in capsys.readouterr().out


def coco_with(root, change):
    content = coco_file()
    change(content)
    for split in ("train", "val"):
        write_coco(root, f"{split}.json", f"{split}/a.jpg", content)


def boxes(*rows):
    return lambda content: content.update(
        annotations=[{"image_id": 7, "category_id": 3, "bbox": row} for row in rows]
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (boxes([0.1, 0.2, 0.3, 0.4]), "within 0 to 1"),
        (boxes(*([10 * i, 20, 10 * i + 30, 45] for i in range(6))), "looks like two corners"),
        (lambda content: content["images"].append(content["images"][0]), "same id"),
        (lambda content: content["images"].append({"id": 1, "file_name": "x/a.jpg"}), "lead to one image"),
        (lambda content: content["annotations"][0].pop("image_id"), "missing required field `image_id`"),
        (lambda content: content.pop("annotations"), "lists no annotations"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, change, cause):
    coco_with(tmp_path, change)
    with pytest.raises(UserError, match=f"train.json.*{cause}"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("brushed", [1, 2])
def test_cvat_s_brushed_masks_need_a_choice(tmp_path, brushed):
    def brush(content):
        for annotation in content["annotations"][:brushed]:
            mask = {"size": [50, 100], "counts": [1020, 10, 3970]}
            annotation.update(iscrowd=1, segmentation=mask, attributes={"occluded": False})

    coco_with(tmp_path, brush)
    with pytest.raises(UserError, match=r"iscrowd 1.*data.crowds=objects"):
        load_dataset(tmp_path)
    crowds = [
        load_dataset(tmp_path, crowds=choice).train.objects["crowd"].sum() for choice in ("objects", "ignore")
    ]
    assert crowds == [0, brushed]


def test_labels_that_ignore_exif_are_named_and_can_be_read(tmp_path):
    coco_with(tmp_path, lambda content: None)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for split in ("train", "val"):
        Image.new("RGB", (100, 50)).save(tmp_path / split / "a.jpg", exif=exif)
    with pytest.raises(UserError, match=r"data.ignore_exif=True .*a.jpg is 50x100, not 100x50"):
        load_dataset(tmp_path)
    assert read_labelled(load_dataset(tmp_path, ignore_exif=True).train[0]).shape == (50, 100, 3)


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(30))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '{"images": [], "categories": [], "info": ' + "[" * 10**6, "nested too deeply"),
        ("a.json", 2**33 + 2**20, "the limit is 8192 MiB"),
        ("data.yaml", "names: " + "[" * 5000, "nested too deeply"),
        ("data.yaml", ALIASES + "names: [a]\ntrain: *a30", "a path or a list of paths"),
        ("data.yaml", 2**21, "the limit is 1 MiB"),
        ("a.xml", "<annotation>" * 200, "nested over 100 deep"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "declares an entity"),
        ("a.xml", 2**23, "the limit is 4 MiB"),
        ("classes.txt", 2**26, "the limit is 32 MiB"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_file_past_a_limit_is_refused(tmp_path, capsys, name, content, cause):
    (tmp_path / name).write_text(content if isinstance(content, str) else "")
    if isinstance(content, int):
        os.truncate(tmp_path / name, content)
    assert cause in check(tmp_path, capsys)["problems"][0]["text"]
