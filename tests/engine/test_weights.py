import shutil

import pytest
import timm
import torch
from safetensors.torch import save_file

from d2necks import Predictor
from d2necks.cli import main
from d2necks.engine.config import find_config, load_config, resolve
from d2necks.engine.targets import build
from d2necks.engine.weights import initialise, read_weights
from d2necks.errors import UserError
from tests.helpers import config_with, only_error, shrinking, started_from, train, weights_of


@pytest.fixture
def model():
    return build(resolve(load_config(find_config("quick/fpn_atss_R_18.py")))["model"], "model").eval()


def assert_backbone_is(model, classifier):
    image = torch.randn(1, 3, 64, 64)
    found = model.backbone.bottom_up(image)["res5"]
    torch.testing.assert_close(found, classifier.eval().forward_features(image), rtol=1e-4, atol=1e-4)


def test_imagenet_weights_by_name(model):
    try:
        classifier = timm.create_model("resnet18.a1_in1k", pretrained=True)
    except OSError as error:
        pytest.skip(f"Hugging Face cannot be reached: {error}")
    assert "the whole backbone" in initialise(model, read_weights("timm/resnet18.a1_in1k"), [])
    assert_backbone_is(model, classifier)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.pth", torch.save),
        ("a.safetensors", save_file),
        ("c.pth", lambda s, f: torch.save({f"_orig_mod.{key}": x for key, x in s.items()}, f)),
        ("b.pth", lambda s, f: torch.save({"state_dict": s}, f)),
    ],
)
def test_imagenet_weights_from_a_file(model, tmp_path, name, save):
    classifier = timm.create_model("resnet18", zero_init_last=False)
    save(classifier.state_dict(), tmp_path / name)
    initialise(model, read_weights(str(tmp_path / name)), [])
    assert_backbone_is(model, classifier)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: timm.create_model("resnet34").state_dict(), "the model has no res2.2"),
        (lambda: timm.create_model("resnet50").state_dict(), "the shapes differ for res2.0.conv1.weight"),
        (lambda: {"conv1.weight": torch.zeros(64, 3, 7, 7)}, "it lacks stem.conv1.norm.weight"),
        (lambda: {"epoch": 3}, "neither a detector's checkpoint nor"),
        (lambda: {"model": torch.nn.ReLU()}, "neither a detector's checkpoint nor"),
        (lambda: {"format_version": 99}, "later d2necks"),
    ],
)
def test_weights_that_do_not_cover_the_backbone_are_refused(model, tmp_path, content, message):
    torch.save(content(), tmp_path / "a.pth")
    with pytest.raises(UserError, match=message):
        initialise(model, read_weights(str(tmp_path / "a.pth")), [])


def unchanged_tensors(run, start):
    before = weights_of(start)
    return {name: name in before and torch.equal(t, before[name]) for name, t in weights_of(run).items()}


def test_fine_tuning_to_other_classes_replaces_only_the_class_layer(shapes, trained, tmp_path, capsys):
    root = shutil.copytree(shapes, tmp_path / "data")
    (root / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [a, b, c]")
    start = ["train.from_scratch=False", f"train.init_checkpoint={trained}", "optimizer.lr=0"]
    assert train(root, tmp_path / "run", *start) == 0
    assert "the class layers are new" in capsys.readouterr().out
    same = unchanged_tensors(tmp_path / "run", trained)
    changed = {name for name in same if not same[name] and name.endswith(("weight", "bias", "gamma"))}
    assert changed == {"head.cls_score.weight", "head.cls_score.bias"}


def test_a_trained_detector_takes_a_new_stage_only_if_it_starts_as_the_identity(shapes, tmp_path, capsys):
    assert train(shapes, tmp_path / "plain", "model.backbone.necks.0.srt=False") == 0
    start = ["train.from_scratch=False", f"train.init_checkpoint={tmp_path / 'plain'}"]
    assert train(shapes, tmp_path / "extended", *start) == 0
    assert "backbone.srt is new" in capsys.readouterr().out
    assert train(shapes, tmp_path / "literal", *start, "model.backbone.necks.0.identity_start=False") == 1
    assert "it lacks backbone.srt" in only_error(capsys)


@pytest.mark.parametrize(
    ("neck", "trained_with", "asked"), [("fpn", "GN", "GN"), ("bft", "''", "GN"), ("bft", "GN", "''")]
)
def test_the_norm_between_necks_follows_the_weights(shapes, tmp_path, neck, trained_with, asked):
    def small(neck, norm):
        name = f"quick/{neck}_atss_R_18.py"
        return name, [*shrinking(name), f"model.backbone.norm_between={norm}"]

    name, overrides = small(neck, trained_with)
    brief = ["train.from_scratch=True", "train.max_iter=2", "data.test_size=[64,64]"]
    overrides += [*brief, f"data.root={shapes}", f"train.output_dir={tmp_path}"]
    assert main(["train", f"--config-file={name}", *overrides]) == 0
    before = Predictor(tmp_path, precision="fp32")
    name, overrides = small("bft", asked)
    config = config_with(*overrides, f"data.num_classes={len(before.class_names)}", name=name)
    after, image = started_from(tmp_path, config, before.class_names).eval(), torch.randn(1, 3, 96, 128)
    torch.testing.assert_close(after.backbone(image), before.model.backbone(image))


@pytest.mark.parametrize("target", ["os.mkdir", "d2necks.output.os.mkdir", "d2necks.output.make_folder"])
def test_a_checkpoint_s_config_runs_no_other_code(trained, tmp_path, target):
    content = torch.load(trained / "model_final.pth", weights_only=True)
    content["config"]["model"]["head"] = {"_target_": target, "path": str(tmp_path / "made")}
    torch.save(content, tmp_path / "a.pth")
    with pytest.raises(UserError, match="not part of d2necks"):
        Predictor(tmp_path / "a.pth")
    assert not (tmp_path / "made").exists()
