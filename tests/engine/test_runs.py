"""Run folders: what they hold, resuming, evaluating, and that a mistake leaves them whole."""

import os
import re
import shutil
import signal
import subprocess

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from d2necks.cli import main
from tests.helpers import (
    TRAIN_NET,
    contents_of,
    metrics_of,
    only_error,
    run_process,
    shared,
    shrinking,
    train,
    train_arguments,
    weights_of,
)


def test_the_run_folder(trained):
    checkpoint = torch.load(trained / "model_final.pth", weights_only=True)
    assert (checkpoint["format_version"], checkpoint["class_names"]) == (1, ["circle", "square", "triangle"])
    assert checkpoint["config"] == yaml.safe_load((trained / "config.yaml").read_text())
    assert (trained / "last_checkpoint").read_text() == "model_final.pth"
    metrics = metrics_of(trained)
    assert [line["iteration"] for line in metrics] == [19, 39, 59, 79, 99, 119]
    assert metrics[-1]["bbox/AP50"] > 20
    events = EventAccumulator(str(trained)).Reload()
    assert events.Scalars("bbox/AP")[-1].value == pytest.approx(metrics[-1]["bbox/AP"])
    log = (trained / "log.txt").read_text()
    for fact in (
        "64 train images",
        "3: circle",
        "float32",
        "120 (7.5 epochs of 16)",
        "from scratch",
        " left",
    ):
        assert fact in log


def test_epochs_set_the_steps_and_the_evaluations(shapes, tmp_path):
    schedule = ["train.max_iter=None", "train.epochs=3", "train.batch_size=32", "train.eval_period=None"]
    assert train(shapes, tmp_path, *schedule, "train.keep_checkpoints=1") == 0
    assert [line["iteration"] for line in metrics_of(tmp_path) if "bbox/AP" in line] == [1, 3, 5]
    assert sorted(file.name for file in tmp_path.glob("*.pth")) == [
        "model_0000003.pth",
        "model_best.pth",
        "model_final.pth",
    ]


def test_the_default_config_on_coco_s_layout(tmp_path):
    small = [
        *shrinking("MSBA/faster_rcnn_R_50_1x.py"),
        "data.test_size=[128,192]",
        "data.augmentations.0.short=128",
    ]
    settings = ["train.from_scratch=True", "train.batch_size=2", "train.max_iter=2"]
    assert (
        main(["train", f"data.root={shared('coco')}", f"train.output_dir={tmp_path}", *small, *settings]) == 0
    )
    assert {"bbox/AP", "loss_rpn_cls"} <= metrics_of(tmp_path)[-1].keys()
    assert weights_of(tmp_path)["roi_heads.box_predictor.cls_score.bias"].shape == (81,)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.root=nowhere", "there is no folder nowhere"),
        ("train.max_iters=5", "Did you mean 'train.max_iter'?"),
        ("model.head.num_classes=80", "model.head.num_classes is 80, but"),
        ("train.from_scratch=False", "the backbone has no weights"),
        ("train.init_checkpoint=a.pth", "there is no checkpoint or run folder a.pth"),
        ("model.max_detections=-1", "1 or more"),
        ("model.head.candidates=None", "must be of type int"),
        ("data.augmentations=[flip]", "not a Detectron2 Augmentation"),
        ("train.accumulate=3", "Use a multiple of 3"),
        ("train.precision=int8", "unknown precision"),
        ("model.backbone.bottom_up.depth=19", "no ResNet of depth 19"),
        ("model.head.channels=48", "channels"),
        ("--config-file=quick/msba_atss_R18.py", "Did you mean 'quick/msba_atss_R_18.py'?"),
        ("--num-machines=2", "--dist-url"),
        ("--eval-only", "nothing to evaluate"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(shapes, tmp_path, capsys, override, message):
    assert train(shapes, tmp_path / "run", override) == 1
    assert message in only_error(capsys)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ([], "already holds a run"),
        (["--resume", "train.max_iter=200"], "fitted to 120 steps, and there are now 200"),
        (["--resume", "train.max_iter=120", "train.seed=1"], "train.seed was 0 and is now 1"),
    ],
)
def test_a_run_is_not_overwritten(shapes, trained, capsys, extra, message):
    before = contents_of(trained)
    assert train(shapes, trained, *extra) == 1
    assert message in only_error(capsys)
    assert contents_of(trained) == before


def test_resume_follows_a_moved_folder_but_not_other_classes(shapes, trained, tmp_path, capsys):
    root, run = shutil.copytree(shapes, tmp_path / "data"), shutil.copytree(trained, tmp_path / "run")
    command = ["train", "--resume", f"train.output_dir={run}", f"data.root={root}"]
    assert main(command) == 0
    assert "have changed" not in capsys.readouterr().out
    (root / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [a, b, c]")
    assert main(command) == 1
    line = only_error(capsys)
    assert "the classes were circle" in line
    advice = line[line.index("--config-file") :].replace("NEW", str(tmp_path / "new")).split()
    assert main(["train", *advice, "train.max_iter=1"]) == 0
    assert "the class layers are new" in capsys.readouterr().out


def test_resume_applies_a_new_learning_rate_and_does_not_forget_it(shapes, trained, tmp_path, capsys):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "model_final.pth").unlink()
    assert train(shapes, run, "--resume", "train.max_iter=120", "optimizer.lr=0") == 0
    name = "head.cls_score.weight"
    assert torch.equal(weights_of(run)[name], weights_of(run, "model_0000099.pth")[name])
    assert train(shapes, run, "--resume", "train.max_iter=120") == 1
    assert "optimizer.lr was 0" in only_error(capsys)


def schedule_in(run):
    return [(line["iteration"], line["lr"]) for line in metrics_of(run)]


@pytest.mark.parametrize("config", ["demo.py", "MSBA/faster_rcnn_R_50_1x.py"])
def test_resume_ends_with_the_same_weights(shapes, tmp_path, config):
    settings = [
        *shrinking(config),
        "train.from_scratch=True",
        "train.checkpoint_period=2",
        "train.log_period=1",
    ]
    if config != "demo.py":
        settings += ["data.augmentations.0.short=96", "data.test_size=[96,96]"]
    assert train(shapes, tmp_path / "whole", *settings, config=config) == 0
    broken = shutil.copytree(tmp_path / "whole", tmp_path / "broken")
    (broken / "model_final.pth").unlink()
    assert main(["train", "--resume", f"train.output_dir={broken}"]) == 0
    torch.testing.assert_close(weights_of(broken), weights_of(tmp_path / "whole"), rtol=0, atol=0)
    assert schedule_in(broken) == schedule_in(tmp_path / "whole")


@pytest.mark.parametrize(
    ("ranks", "number", "send"),
    [
        (1, signal.SIGINT, os.killpg),
        (1, signal.SIGHUP, os.killpg),
        (2, signal.SIGTERM, os.killpg),
        (2, signal.SIGTERM, os.kill),
    ],
)
def test_a_signal_saves_and_stops(shapes, tmp_path, ranks, number, send):
    """`killpg` reaches the ranks and the loader workers too, as a terminal or a scheduler does."""
    settings = ["train.max_iter=9999", "train.log_period=1", "data.workers=1", f"--num-gpus={ranks}"]
    with subprocess.Popen(
        [*TRAIN_NET, *train_arguments(shapes, tmp_path, *settings)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # The tests may run under nohup.
    ) as run:
        next(line for line in run.stdout if line.startswith("step 2/"))
        send(run.pid, number)
        _, errors = run.communicate(timeout=120)
    checkpoint = torch.load(tmp_path / (tmp_path / "last_checkpoint").read_text(), weights_only=True)
    assert run.returncode == 130
    assert errors.startswith(f"Stopped after step {checkpoint['steps_done']}, and saved")


def test_divergence_stops_and_keeps_the_last_good_checkpoint(shapes, tmp_path, capsys):
    assert (
        train(shapes, tmp_path, "optimizer.lr=1e30", "train.checkpoint_period=1", "schedule.warmup_steps=0")
        == 1
    )
    line = only_error(capsys)
    assert "diverged at step 2" in line and "train_00" in line
    assert (tmp_path / "last_checkpoint").read_text() == "model_0000000.pth"


@pytest.mark.parametrize("flags", [[], ["--config-file=demo.py"]])
def test_eval_only_uses_the_run_s_weights_and_leaves_its_files(shapes, trained, tmp_path, flags):
    run = shutil.copytree(trained, tmp_path / "run")
    before = contents_of(run)
    for folder in ("eval", "eval_2"):
        command = ["train", "--eval-only", *flags, f"train.output_dir={run}", f"data.root={shapes}"]
        assert main([*command, "train.precision=fp32"]) == 0
        assert metrics_of(run / folder)[-1]["bbox/AP"] == metrics_of(trained)[-1]["bbox/AP"]
    assert before.items() <= contents_of(run).items()


def test_eval_only_refuses_other_classes_or_another_model(shapes, trained, tmp_path, capsys):
    command = [
        "train",
        "--eval-only",
        f"train.init_checkpoint={trained}",
        f"train.output_dir={tmp_path / 'out'}",
    ]
    assert main([*command, "model.backbone.necks.1.mrfe=False"]) == 1
    assert "the model has no backbone.neck1.mrfe" in only_error(capsys)
    root = shutil.copytree(shapes, tmp_path / "data")
    (root / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [square, circle, triangle]")
    assert main([*command, f"data.root={root}"]) == 1
    assert "order must match" in only_error(capsys)


def scored(capsys, model, *overrides):
    assert main(["train", "--eval-only", f"train.init_checkpoint={model}", *overrides]) == 0
    return int(re.search(r"(\d+) val images", capsys.readouterr().out)[1])


def test_eval_only_scores_all_of_a_test_set_but_not_of_its_own_data(
    shapes, trained, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    root = shutil.copytree(shapes, tmp_path / "data")
    for entry in ("test: images/val", "train: gone\nval: images/val", "train: images/val"):
        (root / "data.yaml").write_text(f"{entry}\nnames: [circle, square, triangle]")
        assert scored(capsys, trained, f"data.root={root}") == 9
        assert (
            metrics_of(max((tmp_path / "output").iterdir()))[-1]["bbox/AP"]
            == metrics_of(trained)[-1]["bbox/AP"]
        )
    assert train(root, tmp_path / "run") == 0
    capsys.readouterr()
    assert scored(capsys, tmp_path / "run") == 2
    assert scored(capsys, tmp_path / "run", f"data.root={root.rename(tmp_path / 'moved')}") == 2


def test_help_does_not_load_torch():
    result = run_process(TRAIN_NET[0], "-X", "importtime", TRAIN_NET[1], "--help")
    assert "--num-gpus" in result.stdout and "argparse" in result.stderr
    assert "torch" not in result.stderr
