import math
import shutil

import numpy as np
import pytest
import torch
from detectron2.data import transforms as T
from detectron2.data.common import AspectRatioGroupedDataset
from PIL import Image

from d2necks.data import handover
from d2necks.data.augmentations import RandomWindow, RandomZoom, Resize
from d2necks.data.dataset import OBJECT, LabelledImage, Split
from d2necks.data.kept import Kept
from d2necks.data.layout import load_dataset
from d2necks.data.loader import train_batches, val_batches
from d2necks.data.mapper import InferenceMapper, TrainingMapper
from d2necks.data.order import Order
from d2necks.errors import UserError
from tests.helpers import shared

MAPPER = TrainingMapper([RandomZoom(160, 0.6, 1.5), RandomWindow(96, focus=0.5), T.RandomFlip()])


@pytest.mark.parametrize("scale", [1, 7])
def test_boxes_follow_the_pixels(tmp_path, scale):
    image = Image.new("RGB", (200, 120))
    image.paste("red", (50, 30, 130, 80))
    image = image.resize((200 * scale, 120 * scale), Image.Resampling.NEAREST)
    image.save(tmp_path / "a.png")
    objects = np.array([((50, 30, 80, 50), 2, False, 4000), ((0, 0, 200, 120), 1, True, 9)], OBJECT)
    objects["box"] *= scale
    kept = 0
    for seed in range(40):
        np.random.seed(seed)
        x = MAPPER(LabelledImage(str(tmp_path / "a.png"), 1, image.height, image.width, objects))
        if len(x["instances"]):
            rows, columns = (x["image"][0] > 127).nonzero().T
            seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            np.testing.assert_allclose(x["instances"].gt_boxes.tensor, [seen], atol=0.75)
            assert x["instances"].gt_classes.tolist() == [2]
            kept += 1
    assert kept > 20


def test_a_focused_window_holds_its_object():
    corners = set()
    for seed in range(30):
        np.random.seed(seed)
        crop = RandomWindow(50, focus=1).get_transform(
            np.zeros((40, 300, 3)), np.array([[200.0, 5, 230, 25]])
        )
        corners.add((crop.x0, crop.y0, crop.w, crop.h))
    assert len(corners) > 5
    assert corners <= {(x, 0, 50, 40) for x in range(180, 201)}


@pytest.mark.parametrize(("size", "expected"), [((480, 640), (800, 1067)), ((1000, 200), (1333, 267))])
def test_resize(size, expected):
    image = np.zeros((*size, 3), np.uint8)
    assert Resize(800, 1333).get_transform(image).apply_image(image).shape[:2] == expected


def test_multi_scale_training_draws_every_size():
    resize, image = Resize(800, 1333, min_short=640, step=32), np.zeros((48, 64, 3), np.uint8)
    assert {resize.get_transform(image).new_size[0] for _ in range(200)} == {640, 672, 704, 736, 768, 800}


def test_each_epoch_has_every_image_in_a_new_order(shapes):
    split = load_dataset(shapes).train
    first, second = (Order(split, 5, 0).epoch(epoch)[..., 0] for epoch in (0, 1))
    assert first.shape == (13, 5)
    assert set(first.flat) == set(second.flat) == set(range(64))
    assert not np.array_equal(first, second)


def test_a_batch_depends_only_on_the_seed_and_the_step(shapes):
    def images(steps, shard=slice(None), workers=0, seed=0):
        batches = train_batches(Order(load_dataset(shapes).train, 16, seed), MAPPER, steps, shard, workers)
        return [[x["image"] for x in batch] for batch in batches]

    whole = images(range(6))
    torch.testing.assert_close(images(range(3, 6), slice(8, 16), 2), [batch[8:] for batch in whole[3:]])
    assert not torch.equal(images(range(1), seed=1)[0][0], whole[0][0])


def test_a_damaged_image_is_named_from_a_worker(shapes, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "copy")
    split = load_dataset(root).train
    (root / "images/train/train_0003.jpg").write_bytes(b"")
    with pytest.raises(UserError, match=r"^\S*train_0003.jpg: it is damaged"):
        list(train_batches(Order(split, 64, 0), MAPPER, range(1), slice(None), 1))


def flattened(batches):
    fields = [(x["image"], x["instances"]) for batch in batches for x in batch]
    return [(image, x.gt_boxes.tensor, x.gt_classes, x.gt_masks.tensor) for image, x in fields]


@pytest.mark.parametrize("tray_bytes", [2**28, 40_000, 1])
def test_workers_hand_over_whole_batches_that_stay_as_they_are(tray_bytes, monkeypatch):
    """The trays are used many times over, and may hold all of a batch, a part or nothing."""
    monkeypatch.setattr(handover, "TRAY_BYTES", tray_bytes)
    split = load_dataset(shared("coco"), masks=True).train
    direct, sent = (
        list(train_batches(Order(split, 3, 0), MAPPER, range(14), slice(None), n)) for n in (0, 2)
    )
    torch.testing.assert_close(flattened(sent), flattened(direct), rtol=0, atol=0)
    assert all(x["image"].numpy().flags.writeable for x in sent[0])


def test_a_large_photo_is_decoded_once_and_gives_the_same_batches(tmp_path):
    root = shutil.copytree(shared("coco"), tmp_path / "coco")
    split, small = load_dataset(root, masks=True).train, [RandomZoom(64, 0.8, 1.2), T.RandomFlip()]

    def batches(kept):
        found = train_batches(Order(split, 5, 0), TrainingMapper(small, kept=kept), range(9), slice(None), 0)
        seen = val_batches(split, range(len(split)), InferenceMapper([64, 64]), 0, kept)
        return flattened(found), [x["image"] for (x,) in seen]

    wanted, roomy, tight = batches(Kept()), Kept(10**7), Kept(10**5)
    for kept in (roomy, tight):
        torch.testing.assert_close(batches(kept), wanted, rtol=0, atol=0)
    shutil.rmtree(root / "train2017")
    torch.testing.assert_close(batches(roomy), wanted, rtol=0, atol=0)
    with pytest.raises(UserError, match="cannot be read"):
        batches(tight)


@pytest.mark.parametrize(
    ("labels", "wanted"),
    [
        # Weights 1/4, 1/4, 1/4 for the background, (1/4 + 1/2) / 2, 1/2 and 1.
        ([[0] * 12, [0] * 3, [], [0, 1], [1] * 3, [2]], np.array([2, 2, 2, 3, 4, 8]) * 6 / 21),
        ([[0] * 9, [0], [], [0, 0], [0], [0]], np.ones(6)),
        ([[]] * 6, np.ones(6)),
    ],
)
def test_balancing_draws_each_image_as_often_as_its_classes_are_rare(labels, wanted):
    objects = [np.array([((0, 0, 9, 9), label, False, 81) for label in own], OBJECT) for own in labels]
    split = Split.of([LabelledImage(f"{i}.jpg", i, 50, 50, own) for i, own in enumerate(objects)])
    draws = [Order(split, 2, 0, 0.5).epoch(epoch)[..., 0].ravel() for epoch in range(400)]
    counts = np.array([np.bincount(epoch, minlength=6) for epoch in draws])
    assert (abs(counts - wanted) < 1).all()
    np.testing.assert_allclose(counts.mean(0), wanted, atol=0.08)


def empty_images(sizes):
    return Split.of([LabelledImage(f"{i}.jpg", i, *x, np.empty(0, OBJECT)) for i, x in enumerate(sizes)])


@pytest.mark.parametrize(
    ("by_shape", "mixed"), [(True, 0), (False, 1 - 2 * math.comb(20, 4) / math.comb(40, 4))]
)
def test_wide_and_tall_images_share_a_batch_by_chance_unless_they_are_kept_apart(by_shape, mixed):
    split = empty_images([(50, 80), (80, 50)] * 20)
    tall = np.stack(list(Order(split, 4, 0, by_shape=by_shape).batches(range(2000))))[..., 0] % 2
    assert tall.mean() == 0.5
    assert (tall.min(1) < tall.max(1)).mean() == pytest.approx(mixed, rel=0.03)


def test_batches_of_one_shape_come_in_the_order_in_which_detectron2_fills_them():
    split = empty_images([(50, 80)] * 12 + [(80, 50)] * 36)
    for epoch in range(5):
        shuffled = Order(split, 4, 0, by_shape=False).epoch(epoch)[..., 0].ravel()
        stream = [{"index": i, "height": split[i].height, "width": split[i].width} for i in shuffled]
        filled = [[x["index"] for x in batch] for batch in AspectRatioGroupedDataset(stream, 4)]
        assert Order(split, 4, 0).epoch(epoch)[..., 0].tolist() == filled


def test_an_epoch_is_never_a_batch_ahead_of_its_shuffle_in_either_shape():
    split = empty_images([(50, 80)] * 111 + [(80, 50)] * 337)
    for epoch in range(20):
        apart, mixed = (Order(split, 8, 0, by_shape=x).epoch(epoch)[..., 0] < 111 for x in (True, False))
        assert abs((apart.sum(1) - mixed.sum(1)).cumsum()).max() <= 8
