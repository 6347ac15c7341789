"""The error analysis, against its definitions written out with loops."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pytest
from pycocotools import mask as rle

from d2necks.evaluation.error_analysis import analyse
from tests.evaluation.test_coco_ap import converted

CLASSES, IMAGES, SIDE = 3, 20, 320
AREAS = [(0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10)]


@dataclass(eq=False)
class Thing:
    image: int
    label: int
    shape: object
    """A box, or a mask's run lengths."""
    area: float
    score: float = 0
    crowd: bool = False


def overlap(detection, target):
    return rle.iou([detection.shape], [target.shape], [target.crowd])[0, 0]


def scene(seed, task):
    """Errors of every kind, and crowds. A mask is one of its box's triangles, so the two tasks differ."""
    random = np.random.default_rng(seed)

    def thing(image, label, box, **more):
        (x, y, w, h), flipped = box.tolist(), random.random() < 0.1
        mask = rle.frPyObjects([[x, y, x + w, y, x + w * flipped, y + h]], SIDE, SIDE)[0]
        mask["counts"] = mask["counts"].decode()
        shape, area = (mask, float(rle.area(mask))) if task == "segm" else ([x, y, w, h], w * h)
        return Thing(image, int(label), shape, area, **more)

    def any_box():
        return np.concatenate(
            [random.uniform(0, 160, 2), random.uniform(12, 140) * random.uniform(0.8, 1.2, 2)]
        )

    objects, detections = [], []
    for image in range(IMAGES - 1):
        for _ in range(random.integers(9)):
            box, label = any_box(), random.integers(CLASSES)
            objects.append(thing(image, label, box, crowd=random.random() < 0.1))
            for _ in range(random.integers(4)):
                spread, mistaken = random.choice([0.03, 0.03, 0.2]), random.random() < 0.15
                near = np.abs(box + random.normal(0, spread, 4) * box[[2, 3, 2, 3]])
                detections.append(thing(image, (label + mistaken) % CLASSES, near, score=random.beta(3, 2)))
    for image in random.integers(IMAGES, size=25).tolist():
        detections.append(thing(image, random.integers(CLASSES), any_box(), score=random.beta(2, 3)))
    return objects, sorted(detections, key=lambda x: -x.score)


def analysed(objects, detections, task):
    def entry(x):
        shape = {"bbox": [0, 0, 1, 1], "segmentation": x.shape} if task == "segm" else {"bbox": x.shape}
        extras = {"iscrowd": int(x.crowd), "area": x.area, "score": x.score}
        return {"image_id": x.image, "category_id": x.label} | shape | extras

    truth = {
        "images": [{"id": i, "height": SIDE, "width": SIDE} for i in range(IMAGES)],
        "categories": [{"id": k} for k in range(CLASSES)],
        "annotations": list(map(entry, objects)),
    }
    return analyse(*converted(truth, list(map(entry, detections)), task), CLASSES, 100, task, worst=IMAGES)


def closest(detection, objects):
    own = [(overlap(detection, x), x) for x in objects if x.image == detection.image]
    return max(own, key=lambda pair: pair[0], default=(0, None))


def match(objects, detections, any_class=False, areas=AREAS[0]):
    """Each detection that counts, best first, with its object or None."""
    pairs, taken = {}, set()
    for detection in detections:
        free = [
            x for x in objects if (any_class or x.label == detection.label) and (x.crowd or x not in taken)
        ]
        counted = [x for x in free if not x.crowd and areas[0] <= x.area <= areas[1]]
        (iou, best), (ignored_iou, ignored) = (
            closest(detection, counted),
            closest(detection, set(free) - set(counted)),
        )
        if iou >= 0.5:
            pairs[detection] = best
            taken.add(best)
        elif ignored_iou >= 0.5:
            taken.add(ignored)
        elif areas[0] <= detection.area <= areas[1]:
            pairs[detection] = None
    return pairs


def kind_of(detection, objects):
    """TIDE's order of tests, with the object that a class or location error points at."""
    own, target = closest(detection, [x for x in objects if x.label == detection.label])
    other, mistaken = closest(detection, [x for x in objects if x.label != detection.label])
    if 0.1 <= own <= 0.5:
        return "location", target
    if other >= 0.5:
        return "class", mistaken
    return "duplicate" if own >= 0.5 else "background" if other <= 0.1 else "both", None


def ap50(pairs, objects):
    total = 0
    for label in range(CLASSES):
        hits = np.cumsum([x is not None for detection, x in pairs.items() if detection.label == label])
        precision = hits / np.arange(1, len(hits) + 1)
        recall = hits / sum(x.label == label for x in objects)
        total += np.mean([precision[recall >= r].max(initial=0) for r in np.linspace(0, 1, 101)])
    return 100 * total / CLASSES


@pytest.fixture(scope="module", params=[(0, "bbox"), (1, "bbox"), (2, "segm")], ids=str)
def case(request):
    """The analysis, all objects, those that are not crowds, and what `match` gives."""
    objects, detections = scene(*request.param)
    analysis = analysed(objects, detections, request.param[1])
    return analysis, objects, [x for x in objects if not x.crowd], match(objects, detections)


def confident(analysis, pairs):
    return {detection: x for detection, x in pairs.items() if detection.score >= analysis.threshold}


def test_no_threshold_has_a_better_f1(case):
    analysis, _, real, pairs = case

    def f1(threshold, labels):
        kept = [
            x for detection, x in pairs.items() if detection.score >= threshold and detection.label in labels
        ]
        return 200 * sum(x is not None for x in kept) / (len(kept) + sum(x.label in labels for x in real))

    chosen = [
        (analysis.threshold, range(CLASSES)),
        *((t, [k]) for k, t in enumerate(analysis.class_thresholds)),
    ]
    for threshold, labels in chosen:
        assert f1(threshold, labels) == max(f1(step / 1000, labels) for step in range(1001))
    assert analysis.sweep.f1.max() == pytest.approx(f1(*chosen[0]))


def test_counts_by_class_and_size(case):
    analysis, objects, real, pairs = case
    expected = np.zeros((3, CLASSES, 4), int)
    for size, areas in enumerate(AREAS):
        for detection, x in match(objects, confident(analysis, pairs), areas=areas).items():
            expected[int(x is None), detection.label, size] += 1
        for x in real:
            expected[2, x.label, size] += areas[0] <= x.area <= areas[1]
    np.testing.assert_array_equal(analysis.tally, expected)


def test_confusion(case):
    analysis, _, real, pairs = case
    expected, loose = (
        np.zeros((CLASSES + 1,) * 2, int),
        match(real, confident(analysis, pairs), any_class=True),
    )
    for detection, x in loose.items():
        expected[x.label if x else -1, detection.label] += 1
    for x in set(real) - set(loose.values()):
        expected[x.label, -1] += 1
    np.testing.assert_array_equal(analysis.confusion, expected)


def test_errors_by_kind(case):
    analysis, _, real, pairs = case
    kept = confident(analysis, pairs)
    errors = [kind_of(detection, real) for detection, x in kept.items() if x is None]
    missed = set(real) - set(kept.values()) - {x for _, x in errors}
    expected = Counter(kind for kind, _ in errors) + Counter(missed=len(missed))
    assert len(expected) >= 5
    assert Counter({name: kind.errors for name, kind in analysis.kinds.items()}) == expected


def test_the_gain_from_mending_a_kind(case):
    analysis, _, real, pairs = case
    errors = {detection: kind_of(detection, real) for detection, x in pairs.items() if x is None}
    before = ap50(pairs, real)
    assert analysis.summary["AP50"] == pytest.approx(before)
    # An object that was not found goes to the best-scored error that points at it. Other errors are dropped.
    heirs = {x: detection for detection, (_, x) in reversed(errors.items()) if x not in pairs.values()}
    for kind in ("class", "location", "both", "duplicate", "background"):
        mended = {}
        for detection, x in pairs.items():
            own, target = errors.get(detection, (None, None))
            if own != kind:
                mended[detection] = x
            elif heirs.get(target) is detection:
                mended[replace(detection, label=target.label)] = target
        assert analysis.kinds[kind].gain == pytest.approx(ap50(mended, real) - before, abs=1e-9)
    seen = {*pairs.values(), *(x for _, x in errors.values())} - {None}
    assert analysis.kinds["missed"].gain == pytest.approx(ap50(pairs, seen) - before, abs=1e-9)


def test_the_worst_images_come_first(case):
    analysis, _, real, pairs = case
    kept = confident(analysis, pairs)
    wrong = Counter(detection.image for detection, x in kept.items() if x is None)
    missed = Counter(x.image for x in set(real) - set(kept.values()))
    order = sorted(wrong + missed, key=lambda image: (-wrong[image] - missed[image], image))
    found = [(x.image, (~x.right).sum(), x.missed.sum()) for x in analysis.worst]
    assert found == [(image, wrong[image], missed[image]) for image in order]


@pytest.mark.parametrize("task", ["bbox", "segm"])
def test_with_no_detections_every_object_is_missed(task):
    objects, _ = scene(0, task)
    analysis, count = analysed(objects, [], task), sum(not x.crowd for x in objects)
    assert (analysis.threshold, analysis.summary["AP"]) == (0, 0)
    assert analysis.kinds["missed"].errors == analysis.confusion[:, -1].sum() == count
