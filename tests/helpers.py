"""Small models, inputs and commands for the tests."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from d2necks.cli import main
from d2necks.engine.config import find_config, load_config, resolve
from d2necks.engine.overrides import apply_overrides, split_overrides
from d2necks.engine.targets import build

ROOT = Path(__file__).parents[1]
TRAIN_NET = [sys.executable, str(ROOT / "train_net.py")]


def shared(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the real data in ../shared/data/{name} is absent")
    return path


def awaken(module, seed=0):
    """A stage is invisible while its gamma is 0, and deformable sampling while its offsets are."""
    random = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if name.endswith("gamma"):
                parameter.copy_(0.2 + 0.6 * torch.rand(parameter.shape, generator=random))
            elif ".offsets." in f".{name}":
                scale = 1.0 if parameter.ndim == 1 else parameter[0].numel() ** -0.5
                parameter.copy_(scale * torch.randn(parameter.shape, generator=random))
    return module


def shrinking(name):
    """Overrides that make a shipped config's model small, and keep its structure."""
    model = load_config(find_config(name))["model"]
    channels = [16, 32, 64, 128][-len(model["backbone"]["necks"][0]["in_channels"]) :]
    overrides = [
        "model.backbone.bottom_up.depth=10",
        "model.backbone.bottom_up.width=16",
        f"model.backbone.necks.0.in_channels={channels}",
        "model.backbone.necks.0.out_channels=32",
    ]
    if "roi_heads" in model:
        overrides += [
            "model.roi_heads.fc_dims=[32]",
            "model.roi_heads.batch_size_per_image=32",
            "model.proposal_generator.post_nms_topk=[50,50]",
        ]
    return overrides


def small_model(name, *overrides):
    """With 3 classes. Untrained scores are low, so there is no threshold on them."""
    config = load_config(find_config(name))
    head = "roi_heads" if "roi_heads" in config["model"] else "head"
    changes = [*shrinking(name), "data.num_classes=3", f"model.{head}.score_threshold=0", *overrides]
    apply_overrides(config, split_overrides(["model.max_detections=50", *changes]))
    torch.manual_seed(0)
    return build(resolve(config)["model"], "model")


def random_input(height, width, boxes=(), seed=0):
    random = torch.Generator().manual_seed(seed)
    instances = Instances(
        (height, width),
        gt_boxes=Boxes(torch.tensor(boxes, dtype=torch.float32)),
        gt_classes=torch.arange(len(boxes)) % 3,
    )
    image = torch.randint(256, (3, height, width), generator=random, dtype=torch.uint8)
    return {"image": image, "instances": instances}


def losses_of(model, batch):
    torch.manual_seed(0)
    with EventStorage():
        return model.train()(batch)


def assert_same_detections(first, second, **tolerances):
    assert len(first) > 0
    torch.testing.assert_close(first.scores, second.scores, **tolerances)
    torch.testing.assert_close(first.pred_boxes.tensor, second.pred_boxes.tensor, **tolerances)
    assert torch.equal(first.pred_classes, second.pred_classes)


def relative_error(value, reference):
    return float((value.double() - reference.double()).norm() / reference.double().norm())


def train_arguments(data, output, *extra, config="demo.py"):
    """Four steps of the demo's model. Later overrides win."""
    settings = ["train.max_iter=4", "train.batch_size=4", "train.eval_period=0", "train.precision=fp32"]
    return ["--config-file", config, f"data.root={data}", f"train.output_dir={output}", *settings, *extra]


def train(data, output, *extra, config="demo.py"):
    return main(["train", *train_arguments(data, output, *extra, config=config)])


def run_process(*command):
    return subprocess.run([str(part) for part in command], capture_output=True, text=True, timeout=300)


def weights_of(run, file="model_final.pth"):
    return torch.load(run / file, weights_only=True)["model"]


def metrics_of(run):
    return [json.loads(line) for line in (run / "metrics.json").read_text().splitlines()]


def contents_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def only_error(capsys):
    """The one line that a user's mistake prints."""
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    return line
