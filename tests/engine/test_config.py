import pytest
import torch

from d2necks.engine.config import find_config, load_config, resolve
from d2necks.engine.schedule import Schedule, build_optimizer, peak_lr
from d2necks.engine.settings import ScheduleSettings
from d2necks.engine.targets import build
from d2necks.errors import UserError
from tests.helpers import config_with, small_model


@pytest.mark.parametrize("path", ["a=b/é, (2)", "2024", "C:\\data\\new", "true", "[x]"])
def test_a_path_stays_as_typed(path):
    assert config_with(f"data.root={path}")["data"]["root"] == path


def test_a_plus_adds_a_key_or_an_item():
    added = "+data.augmentations.2={_target_: detectron2.data.transforms.RandomContrast, intensity_min: 0.8}"
    config = config_with(added, "data.augmentations.2.intensity_max=1.2", "+optimizer.lookahead=5")
    assert build(config["data"]["augmentations"], "data.augmentations")[2].intensity_max == 1.2
    assert config["optimizer"]["lookahead"] == 5


def test_values():
    config = config_with(
        "data.test_size=(64,96)",
        "optimizer.lr=1e-3",
        "model.max_detections=None",
        "model.backbone.necks[1].mrfe=false",
        "model.backbone.bottom_up.out_features=[res4,res5]",
        "model.backbone.necks.0.out_channels=64",
        "train.output_dir='runs/${train.seed}'",
        "model.head.score_threshold=0",
    )
    backbone = config["model"]["backbone"]
    assert (config["data"]["test_size"], config["optimizer"]["lr"]) == ([64, 96], 0.001)
    assert (config["model"]["max_detections"], backbone["necks"][1]["mrfe"]) == (None, False)
    assert backbone["bottom_up"]["out_features"] == ["res4", "res5"]
    assert backbone["necks"][1]["channels"] == config["model"]["head"]["channels"] == 64
    assert config["train"]["output_dir"] == "runs/0"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.max_iters=5", "unknown key 'train.max_iters'. Did you mean 'train.max_iter'"),
        ("optimiser.lr=0.1", "Did you mean 'optimizer.lr'"),
        ("MODEL.WEIGHTS=a.pth", "unknown key 'MODEL.WEIGHTS'"),
        ("model.backbone.necks.1.mrfee=False", "Did you mean 'model.backbone.necks.1.mrfe'"),
        ("model.backbone.necks.2.mrfe=False", "unknown key"),
        ("model.backbone.necks.1.mrfe=off", "True or False"),
        ("model.backbone.necks.1.mrfe=None", "True or False"),
        ("train.epochs=ten", "a number"),
        ("train.max_iter=1.5", "train.max_iter"),
        ("train.batch_size=0", "at least 1"),
        ("optimizer.lr=fast", "optimizer.lr"),
        ("train=3", "a group of keys"),
        ("train.seed", "Write key=value"),
        ("model.head.colour=red", r"To add it, write \+model.head.colour="),
        ("+train.colour=red", "nothing would read it"),
        ("+data.augmentations.5=1", "the next item of that list is number 2"),
    ],
)
def test_mistakes(override, message):
    with pytest.raises(UserError, match=message):
        peak_lr(config_with(override))


def test_coco_is_under_detectron2_datasets(monkeypatch):
    monkeypatch.delenv("DETECTRON2_DATASETS", raising=False)
    assert config_with()["data"]["root"] == "datasets/coco"
    monkeypatch.setenv("DETECTRON2_DATASETS", "/sets")
    assert config_with()["data"]["root"] == "/sets/coco"


def test_the_learning_rate_follows_the_batch_unless_given():
    assert peak_lr(config_with()) == 0.01
    assert peak_lr(config_with(name="MSBA/faster_rcnn_R_50_1x.py")) == 0.02
    assert peak_lr(config_with("train.batch_size=4")) == 0.0025
    assert peak_lr(config_with("train.batch_size=4", "optimizer.lr=0.002")) == 0.002


def test_1x_on_coco_has_mmdetection_s_steps():
    schedule = Schedule(ScheduleSettings(), 0.02, 87_960)
    expected = {0: 2e-5, 499: 0.02, 58_639: 0.02, 58_640: 0.002, 80_629: 0.002, 80_630: 0.0002}
    assert {step: schedule.lr(step) for step in expected} == pytest.approx(expected)


def test_cosine_equals_torch_s():
    schedule = Schedule(ScheduleSettings(decay="cosine", warmup_steps=0), 0.1, 50)
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    reference = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 50)
    for step in range(50):
        assert schedule.lr(step) == pytest.approx(reference.get_last_lr()[0])
        optimizer.step()
        reference.step()


def test_parameter_groups():
    name = "quick/bft_atss_R_18.py"
    model, config = small_model(name), config_with("schedule.backbone_lr_factor=0.1", name=name)
    optimizer = build_optimizer(config, model)
    Schedule(ScheduleSettings(warmup_steps=0), 1.0, 10).apply(optimizer, 0)
    settings = {
        p: (group["lr"], group["weight_decay"]) for group in optimizer.param_groups for p in group["params"]
    }
    assert set(settings) == {p for p in model.parameters() if p.requires_grad}
    assert settings[model.backbone.bottom_up.res5[0].conv1.weight] == (0.1, 0.05)
    assert settings[model.head.cls_score.weight] == (1.0, 0.05)
    assert settings[model.head.cls_score.bias] == (1.0, 0.0)
    assert settings[model.backbone.neck1.mrfe.gamma] == (5.0, 0.0)
    assert settings[model.backbone.neck1.mlcs.spatial[0].offsets.weight] == (0.1, 0.05)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lr_multiplier = dict(steps=3)", "defines 'lr_multiplier', which nothing reads"),
        ("schedule.lr_factors = ['offsets', 0.1]", "but one is 'offsets'"),
        ("schedule.lr_factors = [['offsets', -1]]", "a factor from 0 up"),
        ("train.max_iters = 3", "Did you mean 'train.max_iter'"),
        ("model.head.conv = 3", "Did you mean 'model.head.convs'"),
        ("model.head.convs = lambda: 3", "which a checkpoint cannot store"),
        ("def broken(", "cannot load"),
        ("train.epochs = ten", "mine.py, line 3: NameError"),
    ],
)
def test_mistakes_in_a_file(tmp_path, line, message):
    base = f"LazyConfig.load({str(find_config('demo.py'))!r}).items()"
    (tmp_path / "mine.py").write_text(
        f"from detectron2.config import LazyConfig\nglobals().update({base})\n{line}"
    )
    with pytest.raises(UserError, match=message):
        build(resolve(load_config(tmp_path / "mine.py"))["model"], "model")
