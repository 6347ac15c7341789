"""Small models, inputs and commands for the tests."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from detectron2.structures import BitMasks, Boxes, Instances
from detectron2.utils.events import EventStorage

from d2necks.cli import main
from d2necks.engine.config import find_config, load_config, resolve
from d2necks.engine.overrides import apply_overrides, split_overrides
from d2necks.engine.targets import build
from d2necks.engine.weights import adopt, initialise, read_weights

ROOT = Path(__file__).parents[1]
TRAIN_NET = [sys.executable, str(ROOT / "train_net.py")]
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU, and --gpu")


def shared(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the real data in ../shared/data/{name} is absent")
    return path


def awaken(module, seed=0):
    """A stage is invisible while its gamma is 0, and deformable sampling while its offsets are.

    Any other layer that starts at zero is drawn too.
    """
    random = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if name.endswith("gamma"):
                parameter.copy_(0.2 + 0.6 * torch.rand(parameter.shape, generator=random))
            elif ".offsets." in f".{name}" or (parameter.ndim > 1 and not parameter.any()):
                scale = 1.0 if parameter.ndim == 1 else parameter[0].numel() ** -0.5
                parameter.copy_(scale * torch.randn(parameter.shape, generator=random))
            elif name.endswith("weight") and not parameter.any():
                parameter.fill_(0.5)
    return module


def config_with(*overrides, name="BFT/atss_R_50_1x.py"):
    config = load_config(find_config(name))
    apply_overrides(config, split_overrides(overrides))
    return resolve(config)


def started_from(source, config, classes, style=""):
    """The model at step 0 of a run with this `train.init_checkpoint`."""
    weights = read_weights(str(source), style)
    adopt(config, weights, ())
    model = build(config["model"], "model")
    initialise(model, weights, classes)
    return model


def shrinking(name):
    """Overrides that make a config's model small, and keep its structure."""
    model = config_with(name=name)["model"]
    bottom_up, necks = model["backbone"]["bottom_up"], model["backbone"]["necks"]
    kind = bottom_up["_target_"].rpartition(".")[2]
    plain = not (bottom_up.get("groups") or bottom_up.get("deformable"))
    backbone, channels = {
        "ResNet": (
            {"depth": 10, "width": 16} if plain else {"depth": 14, "width": 4, "group_width": 1},
            [16, 32, 64, 128],
        ),
        "Swin": ({"depths": [2, 2, 2, 2], "width": 12, "drop_path": 0}, [12, 24, 48, 96]),
        "PVT": ({"depths": [1, 1, 1, 1], "width": 8, "drop_path": 0}, [8, 16, 40, 64]),
        "TimmBackbone": ({"name": "test_resnet"}, None),
    }[kind]
    changes = {f"backbone.bottom_up.{key}": value for key, value in backbone.items()}
    changes["backbone.necks.0.out_channels"] = 32
    if channels:
        changes["backbone.necks.0.in_channels"] = channels[-len(necks[0]["in_channels"]) :]
    if necks[-1]["_target_"].endswith("DyHead"):
        changes["backbone.necks.1.blocks"] = 1
    if "roi_heads" in model:
        changes |= {
            "roi_heads.fc_dims": [32],
            "roi_heads.batch_size_per_image": 32,
            "proposal_generator.post_nms_topk": [50, 50],
        }
    return [f"model.{key}={value}" for key, value in changes.items()]


def small_config(name, *overrides, shrink=True):
    """With 3 classes. Untrained scores are low, so there is no threshold on them."""
    head = "roi_heads" if "roi_heads" in config_with(name=name)["model"] else "head"
    changes = ["data.num_classes=3", f"model.{head}.score_threshold=0", "model.max_detections=50"]
    return config_with(*(shrinking(name) if shrink else []), *changes, *overrides, name=name)


def small_model(name, *overrides):
    config = small_config(name, *overrides)
    torch.manual_seed(0)
    return build(config["model"], "model")


def spread_scores(model):
    """An untrained model's scores are nearly equal, so rounding would decide their order."""
    for key, parameter in model.named_parameters():
        if "cls_score.weight" in key:
            parameter.data *= 30
    return model


def random_input(height, width, boxes=(), seed=0):
    random = torch.Generator().manual_seed(seed)
    image = torch.randint(256, (3, height, width), generator=random, dtype=torch.uint8)
    instances = Instances(
        (height, width),
        gt_boxes=Boxes(torch.tensor(boxes, dtype=torch.float32)),
        gt_classes=torch.arange(len(boxes)) % 3,
        gt_masks=BitMasks((image[0] > 127).expand(len(boxes), -1, -1)),
    )
    return {"image": image, "instances": instances, "sem_seg": image[1] % 5}


def on_every_level():
    """Boxes of each size, so that each level has a positive anchor and the RoIs reach each map."""
    sides = [30, 64, 128, 250, 500]
    return [
        random_input(512, 544, [[6, 5, 6 + side, 5 + side] for side in sides]),
        random_input(500, 410, [[100, 120, 160, 200]], seed=1),
    ]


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
    return float((value.detach().double() - reference.detach()).norm() / reference.detach().double().norm())


def train_arguments(data, output, *extra, config="demo.py"):
    """Four steps of the demo's model. Later overrides win."""
    settings = ["train.max_iter=4", "train.batch_size=4", "train.eval_period=0", "train.precision=fp32"]
    return ["--config-file", config, f"data.root={data}", f"train.output_dir={output}", *settings, *extra]


def train(data, output, *extra, config="demo.py"):
    return main(["train", *train_arguments(data, output, *extra, config=config)])


def run_process(*command):
    return subprocess.run([str(part) for part in command], capture_output=True, text=True, timeout=300)


def with_files_limited_to(size, *arguments):
    """Runs a command. Writing a larger file fails as it does on a full disk."""
    limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))"
    code = f"import resource, sys, d2necks.cli; {limit}; sys.exit(d2necks.cli.main())"
    return run_process(sys.executable, "-c", code, *arguments)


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
