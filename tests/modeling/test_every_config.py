"""One suite over every shipped config, so that a new one is tested by existing."""

import pytest
import torch
import yaml
from detectron2.utils.events import EventStorage

from d2necks.engine.config import differences, find_config, load_config, resolve, shipped_configs
from d2necks.engine.hardware import Hardware
from d2necks.engine.schedule import build_optimizer
from d2necks.engine.step import Stepper
from d2necks.engine.targets import build, outline, vet_targets
from tests.helpers import (
    assert_same_detections,
    awaken,
    config_with,
    losses_of,
    on_every_level,
    random_input,
    small_config,
    small_model,
    spread_scores,
)

every_config = pytest.mark.parametrize("name", shipped_configs())
every_r50_config = pytest.mark.parametrize(
    "name", [n for n in shipped_configs() if n.endswith("_R_50_1x.py")]
)


@every_config
def test_builds_at_full_size_and_survives_yaml(name, tmp_path):
    config = resolve(load_config(find_config(name)))
    vet_targets(config, name)
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    assert resolve(load_config(tmp_path / "config.yaml")) == config
    assert len(outline(config).backbone.output_shape()) == 5
    build(config["data"]["augmentations"], "data.augmentations")


@every_config
def test_takes_a_step_with_every_parameter_and_predicts(name, request):
    config = small_config(name, shrink=not request.config.getoption("--full-size"))
    if "drop_path" in (bottom_up := config["model"]["backbone"]["bottom_up"]):
        bottom_up["drop_path"] = 0.0  # A block that is dropped for the whole batch has a gradient of 0.
    model = awaken(build(config["model"], "model"))
    for key, tensor in model.state_dict().items():
        if key.endswith("conv3.norm.weight"):
            tensor.fill_(0.2)  # With no trained statistics, a deep ResNet's maps would grow without bound.
    hardware = Hardware.choose("fp32")
    stepper = Stepper(hardware.place(model).train(), build_optimizer(config, model), hardware)
    stepper.optimizer.param_groups[0]["lr"] = 1e-4
    with EventStorage():
        assert stepper(on_every_level())["total_loss"] > 0
    gradients = {key: p.grad for key, p in model.named_parameters() if p.requires_grad}
    assert [key for key, grad in gradients.items() if grad is None or not grad.abs().sum() > 0] == []
    with torch.no_grad():
        found = model.eval()([random_input(96, 128) | {"height": 48, "width": 64}])[0]["instances"]
    assert len(found) > 0
    assert found.pred_boxes.tensor.max() <= 64
    assert found.has("pred_masks") == ("mask" in name or "htc" in name)
    assert not found.has("pred_masks") or found.pred_masks.shape == (len(found), 48, 64)


def test_each_neck_s_config_differs_from_its_baseline_only_in_the_neck():
    names = [name for name in shipped_configs() if name.startswith(("MSBA/", "BFT/"))]
    for name in names:
        baseline = f"baselines/{name.partition('/')[2].replace('_bft', '')}"
        changed = differences(config_with(name=baseline), config_with(name=name))
        assert {key[:20] for key in changed} == {"model.backbone.necks"}, name
    assert len(names) > 27 + 7


@pytest.mark.parametrize("neck", ["msba", "bft"])
@pytest.mark.parametrize("recipe", ["quick/{}_atss_R_18.py", "finetune/{}_atss_R_50.py"])
def test_a_recipe_s_configs_differ_only_in_the_neck(recipe, neck):
    configs = [config_with(name=recipe.format(name)) for name in ("fpn", neck)]
    assert {key[:20] for key in differences(*configs)} == {"model.backbone.necks"}


@every_r50_config
def test_a_batch_with_no_objects(name):
    model = awaken(small_model(name))
    losses = losses_of(model, [random_input(96, 128), random_input(70, 90, seed=1)])
    assert all(loss.isfinite() for loss in losses.values())
    assert sum(losses.values()) > 0
    sum(losses.values()).backward()
    # A parameter with no gradient at all would stop a run on several ranks.
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


@every_r50_config
def test_detections_do_not_depend_on_the_batch(name):
    model = spread_scores(awaken(small_model(name))).eval()
    for key, parameter in model.named_parameters():
        if ("cls_subnet" in key or "neck1.blocks" in key) and parameter.ndim > 1 and parameter.std() < 0.02:
            parameter.data *= 5  # Or a stack of such layers lets next to nothing through, and the scores tie.
    sizes = [(96, 128), (200, 70), (90, 120), (96, 128)]
    batch = [random_input(*size, seed=seed) for seed, size in enumerate(sizes)]
    with torch.no_grad():
        for x, together in zip(batch, model(batch), strict=True):
            assert_same_detections(model([x])[0]["instances"], together["instances"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("base", "name"),
    [
        *(("baselines/atss", name) for name in ("MSBA/atss", "BFT/atss", "MSBA/atss_bft")),
        *(
            ("baselines/faster_rcnn", n)
            for n in ("MSBA/faster_rcnn", "BFT/faster_rcnn", "MSBA/faster_rcnn_bft")
        ),
    ],
)
def test_a_fresh_neck_changes_no_detection(base, name):
    plain, extended = (small_model(f"{config}_R_50_1x.py").eval() for config in (base, name))
    loaded = extended.load_state_dict(plain.state_dict(), strict=False)
    assert loaded.missing_keys and not loaded.unexpected_keys
    batch = [random_input(150, 200)]
    with torch.no_grad():
        expected = plain(batch)[0]["instances"]
        assert_same_detections(extended(batch)[0]["instances"], expected, rtol=0, atol=0)
        assert not torch.equal(awaken(extended)(batch)[0]["instances"].scores, expected.scores)
