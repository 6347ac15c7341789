import json

import numpy as np
import pytest
from detectron2.data import transforms as T
from PIL import Image
from pycocotools.coco import COCO

from d2necks.data import masks
from d2necks.data.augmentations import RandomWindow, RandomZoom
from d2necks.data.dataset import OBJECT, LabelledImage
from d2necks.data.layout import DataSource, load_dataset
from d2necks.data.mapper import TrainingMapper
from d2necks.data.semantic import SemanticMaps
from d2necks.errors import UserError
from tests.data.test_readers import coco_file, write_coco
from tests.helpers import shared

SQUARE = [20, 20, 30, 20, 30, 30, 20, 30]


@pytest.mark.parametrize(
    ("name", "file"), [("coco", "annotations/instances_val2017.json"), ("nuclei", "coco/val.json")]
)
def test_real_masks_are_pycocotools(name, file):
    split, coco = load_dataset(shared(name), masks=True).val, COCO(shared(name) / file)
    assert len(split.masks) == len(coco.anns)
    for image in map(split.__getitem__, range(len(split))):
        for stored, annotation in zip(image.masks, coco.imgToAnns[image.id], strict=True):
            assert np.array_equal(masks.decode(stored, image.height, image.width), coco.annToMask(annotation))


def with_masks(root, *segmentations):
    content = coco_file()
    for annotation, segmentation in zip(content["annotations"], segmentations, strict=True):
        annotation["segmentation"] = segmentation
    write_coco(root, "val.json", "a.jpg", content)
    return DataSource(str(root)).load(val_only=True, masks=True).val[0]


def test_a_flat_polygon_is_read_and_one_of_two_points_keeps_its_box(tmp_path):
    image = with_masks(tmp_path, SQUARE, [[1, 2, 3, 4]])
    assert [masks.decode(mask, 50, 100).sum() for mask in image.masks] == [100, 0]
    assert len(TrainingMapper([])(image)["instances"]) == 2


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ([], "annotation 1: it has no segmentation.* config for boxes"),
        ([[*SQUARE, 3]], "annotation 1: the segmentation is neither"),
        ([[*SQUARE, 3, 1e9]], "near its image"),
        ({"size": [100, 50], "counts": [5000]}, "size is not its image's"),
        ({"size": [50, 100], "counts": [4000, 2000]}, "do not add up"),
        ({"size": [50, 100], "counts": "me;4j7zzzz"}, "do not add up"),
        ([["a"] * 6], "neither polygons"),
    ],
)
def test_a_wrong_mask_is_named(tmp_path, segmentation, cause):
    with pytest.raises(UserError, match=cause):
        with_masks(tmp_path, [SQUARE], segmentation)


@pytest.mark.parametrize("seed", range(20))
def test_masks_and_label_maps_follow_the_pixels(tmp_path, seed):
    """Eleven stripes, each with a grey of its own. The first is a crowd."""
    labels = np.broadcast_to(np.arange(176) // 16, (90, 176)).astype(np.uint8)
    Image.fromarray(20 * labels + 20).save(tmp_path / "a.bmp")
    Image.fromarray(labels).save(tmp_path / "a.png")
    objects = np.array([((16 * i, 0, 16, 90), i, i == 0, 1) for i in range(11)], OBJECT)
    stored = [json.dumps(masks.encode(labels == i)).encode() for i in range(11)]
    augmentations = [RandomZoom(176, 0.7, 2), T.RandomFlip(), RandomWindow(160), T.PadTransform(0, 0, 0, 9)]
    np.random.seed(seed)
    x = TrainingMapper(augmentations, semantic=SemanticMaps(tmp_path, 11))(
        LabelledImage(str(tmp_path / "a.bmp"), 1, 90, 176, objects, stored)
    )
    instances = x["instances"]
    assert len(instances) > 3
    for mask, label in zip(instances.gt_masks.tensor, instances.gt_classes, strict=True):
        assert (x["image"][0][mask].int() - (20 * label + 20)).abs().max() <= 10
        assert (mask == (x["sem_seg"] == label)).all()
    np.testing.assert_allclose(
        instances.gt_masks.get_bounding_boxes().tensor, instances.gt_boxes.tensor, atol=0.51
    )
