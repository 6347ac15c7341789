import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances

from d2necks.data.mapper import InferenceMapper
from d2necks.modeling import views
from tests.helpers import small_model, spread_scores

IMAGE = np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8)


def detect(model, mapper, image=IMAGE):
    with torch.no_grad():
        return model.eval()([mapper(image)])[0]["instances"]


@pytest.mark.parametrize("vote", [False, True])
@pytest.mark.parametrize("name", ["retinanet", "free_anchor", "atss", "faster_rcnn", "mask_rcnn", "htc"])
def test_with_flips_a_mirrored_image_gives_mirrored_detections(name, vote):
    model = small_model(f"baselines/{name}_R_50_1x.py", "model.backbone.bottom_up.norm=GN")
    spread_scores(model)
    mapper = InferenceMapper([96, 128], [[192, 256]], flip=True, vote=vote)
    found, mirrored = detect(model, mapper), detect(model, mapper, IMAGE[:, ::-1].copy())
    x0, y0, x1, y1 = mirrored.pred_boxes.tensor.T
    assert len(found) > 10
    torch.testing.assert_close(found.scores, mirrored.scores)
    torch.testing.assert_close(
        found.pred_boxes.tensor, torch.stack([128 - x1, y0, 128 - x0, y1], 1), atol=1e-3, rtol=0
    )
    if model.masks:
        assert (found.pred_masks != mirrored.pred_masks.flip(2)).sum() < 0.001 * found.pred_masks.sum()


def test_a_size_s_boxes_return_to_the_image_s_pixels_if_within_its_range():
    model = small_model(
        "baselines/atss_R_50_1x.py", "model.max_detections=None", "model.head.nms_threshold=1"
    )
    first, second = (detect(model, InferenceMapper(size)).pred_boxes for size in ([96, 128], [192, 256]))
    wanted = torch.cat([first.tensor, second.tensor[2 * second.area().sqrt() > 100]])
    assert len(first) < len(wanted) < len(first) + len(second)
    found = detect(model, InferenceMapper([96, 128], [[192, 256, 100, 10000]])).pred_boxes.tensor
    torch.testing.assert_close(found.sort(0)[0], wanted.sort(0)[0])


def test_soft_voting():
    boxes = [[0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 9.9], [0, 0, 10, 10], [0, 0, 10, 5]]
    found = Instances(
        (20, 20),
        pred_boxes=Boxes(torch.tensor(boxes)),
        scores=torch.tensor([0.9, 0.5, 0.6, 0.8, 0.3]),
        pred_classes=torch.tensor([0, 0, 0, 1, 0]),
    )
    voted = views.vote(found)
    assert voted.scores.tolist() == pytest.approx([0.9, 0.8, 0.3, 0.5 * (1 - 0.8)])
    mean = (0.9 * 10 + 0.5 * 8 + 0.6 * 9.9) / (0.9 + 0.5 + 0.6)
    assert voted.pred_boxes.tensor[:, 3].tolist() == pytest.approx([mean, 10, 5, 8])
