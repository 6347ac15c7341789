"""The detector here is exact: it finds each colour's pixels, as a model would that sees no small object."""

import cv2
import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances

from d2necks import Predictor
from d2necks.data.images import read_image
from d2necks.data.layout import load_dataset
from d2necks.engine.tiles import detect_in_tiles, windows
from d2necks.evaluation.coco_ap import average_precision
from d2necks.evaluation.detections import Detections
from d2necks.evaluation.pasting import with_pred_masks


def by_colour(image, least=0.0):
    values = [v for v in np.unique(image[..., 0]) if v and (image[..., 0] == v).mean() >= least]
    masks = [(image[..., 0] == value).astype(np.uint8) for value in values]
    rectangles = [cv2.boundingRect(mask) for mask in masks]
    inside = [
        cv2.resize(m[y : y + h, x : x + w].astype(np.float32), (28, 28))
        for m, (x, y, w, h) in zip(masks, rectangles, strict=True)
    ]
    return Instances(
        image.shape[:2],
        pred_boxes=Boxes(torch.tensor([[x, y, x + w, y + h] for x, y, w, h in rectangles])),
        scores=torch.tensor([0.5 + value / 1000 for value in values], dtype=torch.float32),
        pred_classes=torch.zeros(len(values), dtype=torch.int64),
        box_masks=torch.tensor(np.reshape(inside, (-1, 28, 28)), dtype=torch.float32),
    )


@pytest.mark.parametrize("whole_image_sees", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_each_object_is_found_once_and_whole(seed, whole_image_sees):
    random, image = np.random.default_rng(seed), np.zeros((500, 700, 3), np.uint8)
    for value in range(1, 60):
        w, h = np.exp(random.uniform(np.log(8), np.log([330, 330] if value < 4 else [60, 60]))).astype(int)
        x, y = random.integers(700 - w), random.integers(500 - h)
        if not image[y : y + h, x : x + w].any():
            image[y : y + h, x : x + w] = value

    def detect(view):
        return by_colour(view, least=float(view.shape == image.shape and not whole_image_sees))

    found, expected = with_pred_masks(detect_in_tiles(image, 160, detect)), with_pred_masks(by_colour(image))
    order = expected.scores.argsort(descending=True)
    assert len(expected) > 20
    torch.testing.assert_close(found.pred_boxes.tensor, expected.pred_boxes.tensor[order], rtol=0, atol=0)
    assert (
        (found.pred_masks ^ expected.pred_masks[order]).sum((1, 2)) <= 0.05 * found.pred_boxes.area()
    ).all()


def test_large_neighbours_that_both_fill_an_overlap_stay_two():
    image = np.zeros((760, 760, 3), np.uint8)
    image[123:272, 27:294], image[226:354, 207:433] = 1, 2
    found = detect_in_tiles(image, 300, by_colour)
    assert found.pred_boxes.tensor.tolist() == [[207, 226, 433, 354], [27, 123, 294, 272]]


@pytest.mark.parametrize(("height", "width"), [(100, 100), (160, 161), (90, 1000), (3000, 4000)])
def test_the_tiles_cover_the_image_and_overlap(height, width):
    covered = np.zeros((height, width), bool)
    for x0, y0, x1, y1 in (tiles := windows(height, width, 160)):
        covered[y0:y1, x0:x1] = True
    assert covered.all()
    assert tiles[:, 2:].max(0).tolist() == [width, height]
    assert np.diff(np.unique(tiles[:, 0])).max(initial=0) <= 0.8 * 160


def test_tiles_find_what_the_shrunken_photo_hides(shapes, trained):
    val = load_dataset(shapes).val
    images = [read_image(file) for file in val.files]
    photo = np.concatenate([np.concatenate(images[row : row + 3], 1) for row in (0, 3, 6)])
    objects = val.objects.copy()
    objects["box"][:, :2] += 160 * np.stack([val.owners % 3, val.owners // 3], 1)
    truth = type(val)(
        val.files[:1], val.ids[:1], np.array([[480, 480]]), np.array([0, len(objects)]), objects
    )
    scores = [
        average_precision(truth, [Detections.of(Predictor(trained, tile=tile).detect(photo))], "abc")["AP50"]
        for tile in (None, 160)
    ]
    assert scores[1] > scores[0] + 10
