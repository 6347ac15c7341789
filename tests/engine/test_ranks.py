"""Several ranks, and accumulation, through `train_net.py`."""

import shutil
import subprocess
import sys

import pytest
import torch

from d2necks.engine.launch import free_port
from tests.helpers import (
    TRAIN_NET,
    metrics_of,
    relative_error,
    run_process,
    train,
    train_arguments,
    weights_of,
)

# No batch statistics. ATSS averages its normalisers across the ranks, and the images have one size.
NO_STATISTICS = ["model.backbone.bottom_up.norm=GN", "model.backbone.necks.0.norm=GN"]
CONFIG = """
from detectron2.config import LazyCall as L, LazyConfig
from torch.optim import SGD

from d2necks.engine.config import SHIPPED

_demo = LazyConfig.load(str(SHIPPED / "demo.py"))
model, data, train, schedule = _demo.model, _demo.data, _demo.train, _demo.schedule
for _neck in model.backbone.necks:
    _neck.identity_start = False
schedule.update(warmup_steps=0, clip_norm=None)
optimizer = L(SGD)(lr=0.01, momentum=0.9)
"""


@pytest.fixture(scope="module")
def arguments(shapes, tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "sgd.py"
    config.write_text(CONFIG)
    return lambda run, *extra: train_arguments(
        shapes, run, *NO_STATISTICS, "train.max_iter=2", *extra, config=str(config)
    )


@pytest.fixture(scope="module")
def assert_same_update(arguments, tmp_path_factory):
    """As one rank with the whole batch."""
    before, after = tmp_path_factory.mktemp("before"), tmp_path_factory.mktemp("after")
    for run, lr in ((before, 0), (after, 0.01)):
        assert run_process(*TRAIN_NET, *arguments(run, f"optimizer.lr={lr}")).returncode == 0

    def update(run):
        return torch.cat([(t - start[name]).flatten() for name, t in weights_of(run).items()])

    def check(run):
        assert relative_error(update(run), update(after)) < 1e-3
        assert metrics_of(run)[-1]["total_loss"] == pytest.approx(
            metrics_of(after)[-1]["total_loss"], rel=1e-5
        )

    start = weights_of(before)
    return check


def test_two_ranks(arguments, assert_same_update, tmp_path):
    result = run_process(*TRAIN_NET, "--num-gpus", 2, *arguments(tmp_path))
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("no CUDA, so 2 CPU processes over gloo") == 1
    assert_same_update(tmp_path)


def test_two_machines(arguments, assert_same_update, tmp_path):
    command = [
        *TRAIN_NET,
        *arguments(tmp_path),
        "--num-machines=2",
        f"--dist-url=tcp://127.0.0.1:{free_port()}",
    ]
    machines = [subprocess.Popen([*command, f"--machine-rank={rank}"]) for rank in (0, 1)]
    try:
        assert [machine.wait(300) for machine in machines] == [0, 0]
    finally:
        for machine in machines:
            machine.kill()
    assert_same_update(tmp_path)


def test_torchrun(arguments, assert_same_update, tmp_path):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        f"--master-port={free_port()}",
    ]
    result = run_process(*torchrun, TRAIN_NET[1], *arguments(tmp_path))
    assert result.returncode == 0, result.stderr
    assert_same_update(tmp_path)


def test_accumulation_on_two_ranks_equals_one_pass(shapes, tmp_path):
    """A normaliser spans one pass, so here every image has the same labels."""
    root = shutil.copytree(shapes, tmp_path / "data")
    for file in (root / "labels/train").iterdir():
        file.write_text("1 0.41 0.46 0.3 0.33\n")
    (tmp_path / "sgd.py").write_text(CONFIG)
    common, config = [*NO_STATISTICS, "train.max_iter=1", "data.augmentations=[]"], str(tmp_path / "sgd.py")
    for name, extra in {"start": "optimizer.lr=0", "whole": "train.accumulate=1"}.items():
        assert train(root, tmp_path / name, *common, extra, config=config) == 0
    parts = train_arguments(root, tmp_path / "parts", *common, "train.accumulate=2", config=config)
    assert run_process(*TRAIN_NET, "--num-gpus=2", *parts).returncode == 0
    start, whole, parts = (
        torch.cat([t.flatten() for t in weights_of(tmp_path / n).values()])
        for n in ("start", "whole", "parts")
    )
    assert relative_error(parts - start, whole - start) < 1e-3


def test_two_ranks_evaluate_each_image_once(shapes, trained, tmp_path):
    source = [f"train.init_checkpoint={trained}", f"train.output_dir={tmp_path}"]
    assert run_process(*TRAIN_NET, "--eval-only", "--num-gpus=2", *source).returncode == 0
    assert metrics_of(tmp_path)[-1]["bbox/AP"] == pytest.approx(metrics_of(trained)[-1]["bbox/AP"], abs=0.01)


def test_one_rank_s_bad_image_saves_the_run_and_gives_one_line(shapes, tmp_path):
    root, run = shutil.copytree(shapes, tmp_path / "data"), tmp_path / "run"
    file = root / "images/train/train_0003.jpg"
    # Its header and its end are whole, so the checks pass it.
    file.write_bytes(file.read_bytes().partition(b"\xff\xc4")[0] + b"\xff\xd9")
    result = run_process(*TRAIN_NET, "--num-gpus=2", *train_arguments(root, run, "train.max_iter=16"))
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert line.startswith(f"error: {file}: it is damaged")
    assert (run / (run / "last_checkpoint").read_text()).exists()
    file.unlink()
    assert train(root, run, "train.max_iter=16", "--resume") == 0
    assert "the training images or labels have changed" in (run / "log.txt").read_text()
