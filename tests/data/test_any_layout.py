"""One data set reads the same from every layout, however it was saved."""

import json
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from d2necks.data import masks
from d2necks.data.layout import DataSource, load_dataset
from d2necks.data.mapper import read_labelled
from d2necks.errors import UserError
from tests.data.writers import CLASSES, LAYOUTS, Writer, voc_devkit, voc_roboflow
from tests.helpers import shared


@pytest.mark.parametrize(("seed", "odd"), [(0, False), *((seed, True) for seed in range(1, 9))])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_reads_what_was_written(layout, seed, odd, tmp_path):
    writer = Writer(tmp_path, seed, odd)
    outlined = "coco" in layout.__name__ or "polygons" in layout.__name__
    dataset = load_dataset(tmp_path, masks=outlined, **layout(writer) or {})
    assert dataset.classes == CLASSES
    written, read = {photo.name: photo for photo in writer.both()}, {}
    for name in ("train", "val"):
        split = getattr(dataset, name)
        for image in map(split.__getitem__, range(len(split))):
            photo = written[unicodedata.normalize("NFC", Path(image.file).stem)]
            read[photo.name] = name
            assert read_labelled(image).shape == (photo.height, photo.width, 3)
            found = np.column_stack([image.objects["label"], image.objects["box"], image.objects["area"]])
            expected = [(*x, x[3] * x[4]) for x in photo.objects]
            np.testing.assert_allclose(found, np.reshape(expected, (-1, 6)), atol=1e-6)
            for mask, (_, x, y, w, h) in zip(image.masks, photo.objects, strict=True) if outlined else ():
                pixels = masks.decode(mask, photo.height, photo.width)
                assert pixels.sum() == pixels[y : y + h, x : x + w].sum() == w * h
    assert len(dataset.train) + len(dataset.val) == len(read) == 8
    assert dataset.held_out or all(name.startswith(split) for name, split in read.items())
    assert dataset.held_out == layout.__name__.endswith(("one_split", "studio", "its_images", "two_folders"))
    assert [p for p in dataset.problems.listed if "EXIF" not in p.kind and not dataset.held_out] == []


@pytest.mark.parametrize(
    ("name", "images", "objects", "classes"),
    [
        ("cvat_boxes_voc100", 100, 273, 20),
        ("labelme2coco_clothes", 200, 404, 4),
        ("roboflow_chess_valid", 58, 386, 13),
    ],
)
def test_real_exports(name, images, objects, classes, tmp_path):
    """They come without their images, so blank ones stand in."""
    text = (shared("exports") / f"{name}.json").read_bytes()
    (tmp_path / "labels.json").write_bytes(text)
    content = json.loads(text)
    for image in content["images"]:
        file = tmp_path / image["file_name"]
        file.parent.mkdir(exist_ok=True)
        Image.new("1", (image["width"], image["height"])).save(file, "PNG", compress_level=1)
    dataset = DataSource(str(tmp_path)).load(val_only=True, masks="labelme" in name)
    assert (len(dataset.train), len(dataset.train.objects), len(dataset.classes)) == (
        images,
        objects,
        classes,
    )
    names = {category["id"]: category["name"] for category in content["categories"]}
    expected = Counter(names[annotation["category_id"]] for annotation in content["annotations"])
    assert Counter(dataset.classes[label] for label in dataset.train.objects["label"]) == expected


@pytest.mark.parametrize("layout", [voc_roboflow, voc_devkit])
def test_a_missing_image_is_not_replaced_by_another_of_its_name(layout, tmp_path):
    writer = Writer(tmp_path, 0, odd=False)
    layout(writer)
    first = writer.both()[0]
    writer.image("valid" if layout is voc_roboflow else "VOC2007/SegmentationObject", first)
    (tmp_path / ("train" if layout is voc_roboflow else "VOC2007/JPEGImages") / f"{first.name}.jpg").unlink()
    with pytest.raises(UserError, match="the image is missing"):
        load_dataset(tmp_path)
