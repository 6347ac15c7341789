"""No run is lost or silently spoiled."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from benchmarks.kill_and_resume import kill_and_resume
from d2necks import Predictor
from d2necks.cli import main
from d2necks.data.layout import load_dataset
from d2necks.engine.checkpoint import Checkpoint
from d2necks.engine.launch import free_port
from tests.data import writers
from tests.helpers import (
    TRAIN_NET,
    contents_of,
    metrics_of,
    only_error,
    run_process,
    shrinking,
    train,
    train_arguments,
    weights_of,
    with_files_limited_to,
)


def scores_in(run):
    return {line["iteration"] + 1: line["bbox/AP"] for line in metrics_of(run) if "bbox/AP" in line}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_best_checkpoint_is_kept_across_a_resume(shapes, trained, tmp_path):
    """The resumed run has far too high a rate, so its models are worse."""
    start = [f"train.init_checkpoint={trained}", "train.from_scratch=False", "optimizer.lr=1e-4"]
    settings = [*start, "train.max_iter=6", "train.eval_period=2", "train.checkpoint_period=2"]
    assert train(shapes, tmp_path, *settings) == 0
    best, scores = Checkpoint.read(tmp_path / "model_best.pth"), scores_in(tmp_path)
    assert best.score == scores[best.steps_done] == max(scores.values()) > 0
    before = (tmp_path / "model_best.pth").read_bytes()
    (tmp_path / "model_final.pth").unlink()
    assert train(shapes, tmp_path, *settings, "optimizer.lr=0.5", "--resume") == 0
    assert scores_in(tmp_path)[6] < best.score
    assert (tmp_path / "model_best.pth").read_bytes() == before
    assert (tmp_path / "last_checkpoint").read_text() == "model_final.pth"


def test_resume_goes_back_from_a_damaged_checkpoint(shapes, tmp_path, capsys):
    settings = ["train.checkpoint_period=1", "train.max_iter=5"]
    assert train(shapes, tmp_path, *settings) == 0
    whole = weights_of(tmp_path)
    for name in ("model_final.pth", "model_0000003.pth"):
        os.truncate(tmp_path / name, 5000)
    assert train(shapes, tmp_path, *settings, "--resume", "train.keep_checkpoints=1") == 0
    assert "model_0000002.pth: the whole model" in capsys.readouterr().out
    torch.testing.assert_close(weights_of(tmp_path), whole, rtol=0, atol=0)
    for file in tmp_path.glob("*.pth"):
        os.truncate(file, 5000)
    assert train(shapes, tmp_path, *settings, "--resume") == 1
    assert "model_final.pth: it is damaged" in only_error(capsys)


def test_two_processes_cannot_share_a_run(shapes, tmp_path, capsys):
    settings = ["train.max_iter=100000", "train.checkpoint_period=0"]
    with subprocess.Popen([*TRAIN_NET, *train_arguments(shapes, tmp_path, *settings)]) as first:
        try:
            wait_for((tmp_path / "metrics.json").exists)
            assert train(shapes, tmp_path, *settings, "--resume") == 1
            assert "another process is running" in only_error(capsys)
        finally:
            first.kill()


def test_a_signal_during_an_evaluation_saves_and_the_resume_evaluates(shapes, tmp_path):
    slow = ["data.test_size=[1024,1024]", "data.tta_flip=True", "train.eval_period=2", "train.log_period=1"]
    arguments, log = train_arguments(shapes, tmp_path, *slow), tmp_path / "log.txt"
    with subprocess.Popen([*TRAIN_NET, *arguments]) as process:
        wait_for(lambda: log.exists() and "step 2/4" in log.read_text())
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, scores_in(tmp_path)) == (130, {})
    assert main(["train", *arguments, "--resume", "data.tta_flip=False"]) == 0
    assert list(scores_in(tmp_path)) == [2, 4]


@pytest.mark.parametrize("more", [["data.workers=2"], ["--num-gpus=2"]])
def test_a_killed_run_ends_as_an_unbroken_one(shapes, tmp_path, more):
    assert kill_and_resume(shapes, tmp_path, kills=2, steps=24, more=more) == []


def test_a_save_that_fails_part_way_loses_nothing(shapes, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "model_final.pth").unlink()
    before = {file: content for file, content in contents_of(run).items() if file.suffix == ".pth"}
    arguments = [
        "train",
        "--resume",
        f"train.output_dir={run}",
        "train.checkpoint_period=1",
        "train.keep_checkpoints=1",
    ]
    result = with_files_limited_to(500_000, *arguments)
    assert (result.returncode, result.stderr) == (
        1,
        f"error: cannot write {run}/model_0000100.pth: File too large.\n",
    )
    assert {file: content for file, content in contents_of(run).items() if ".pth" in file.name} == before
    assert main(arguments[:3]) == 0


def test_a_full_disk_under_the_log_is_one_line(shapes, tmp_path, capsys):
    (tmp_path / "log.txt").symlink_to("/dev/full")
    assert train(shapes, tmp_path, "--resume") == 1
    assert "No space left on device" in only_error(capsys)


def test_weights_that_are_not_finite_are_never_saved(shapes, tmp_path, capsys):
    assert (
        train(
            shapes,
            tmp_path,
            "train.checkpoint_period=1",
            "schedule.warmup_steps=0",
            "optimizer.lr=1e37",
            "optimizer.weight_decay=1e3",
        )
        == 1
    )
    line = only_error(capsys)
    assert "diverged at step 1" in line
    assert line.count(".jpg") == 4
    assert list(tmp_path.glob("*.pth")) == []


def test_one_rank_with_no_objects(shapes, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "data")
    for file in sorted((root / "labels/train").iterdir())[2:]:
        file.write_text("")
    (root / "few.txt").write_text("\n".join(f"images/train/train_000{i}.jpg" for i in range(1, 5)))
    (root / "data.yaml").write_text("train: few.txt\nval: images/val\nnames: [a, b, c]")
    result = run_process(*TRAIN_NET, "--num-gpus=2", *train_arguments(root, tmp_path / "run"))
    assert result.returncode == 0, result.stderr
    assert "4 train images (3 empty)" in result.stdout


def test_a_checkpoint_that_only_one_machine_has(shapes, trained, tmp_path):
    shutil.copytree(trained, tmp_path / "0")
    cluster = ["--resume", "--num-machines=2", f"--dist-url=tcp://127.0.0.1:{free_port()}"]
    commands = [
        [
            *TRAIN_NET,
            *cluster,
            f"--machine-rank={i}",
            *train_arguments(shapes, tmp_path / str(i), "train.max_iter=120"),
        ]
        for i in range(2)
    ]
    machines = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for command in commands]
    assert all("see different checkpoints" in machine.communicate(timeout=120)[1] for machine in machines)


def test_an_evaluation_reads_the_labels_afresh(shapes, trained, tmp_path):
    root, run = shutil.copytree(shapes, tmp_path / "data"), shutil.copytree(trained, tmp_path / "run")
    arguments = ["train", "--eval-only", f"train.output_dir={run}", f"data.root={root}"]
    assert main(arguments) == 0
    for file in (root / "labels/val").iterdir():
        file.write_text("0 0.02 0.02 0.02 0.02")
    assert main(arguments) == 0
    assert metrics_of(run / "eval")[-1]["bbox/AP"] > 10 > metrics_of(run / "eval_2")[-1]["bbox/AP"]


@pytest.mark.parametrize("config", ["quick/msba_atss_R_18.py", "MSBA/faster_rcnn_R_50_1x.py"])
def test_backgrounds_and_crowded_images(shapes, tmp_path, capsys, config):
    """The papers' configs keep COCO's protocol, and say what it costs."""
    root = shutil.copytree(shapes, tmp_path / "data")
    (root / "labels/train/train_0000.txt").write_text("")
    grid = [f"0 {(i % 20 + 0.5) / 20} {(i // 20 + 0.5) / 20} 0.04 0.04" for i in range(400)]
    (root / "labels/val/val_0000.txt").write_text("\n".join(grid))
    head = "roi_heads" if "rcnn" in config else "head"
    small = [
        "train.from_scratch=True",
        "train.max_iter=1",
        "data.augmentations=[]",
        "data.test_size=[160,160]",
    ]
    assert (
        train(
            root,
            tmp_path / "run",
            *shrinking(config),
            *small,
            f"model.{head}.score_threshold=0",
            config=config,
        )
        == 0
    )
    printed, count = (
        capsys.readouterr().out,
        len(Predictor(tmp_path / "run")(root / "images/val/val_0000.jpg")),
    )
    if "quick" in config:
        assert "64 train images (1 empty)" in printed
        assert count > 400
    else:
        assert "1 empty or tiny training images are left out" in printed
        assert "an image has 400 objects, but only 100" in printed


def test_a_run_whose_classes_have_roboflow_s_parent_still_resumes(tmp_path):
    writers.coco_roboflow(writers.Writer(tmp_path / "data", 0, odd=False))
    names = ["insects", *writers.CLASSES]
    assert (
        train(tmp_path / "data", tmp_path / "run", f"data.class_names={names}", "train.checkpoint_period=2")
        == 0
    )
    (tmp_path / "run/model_final.pth").unlink()
    content = torch.load(tmp_path / "run/model_0000001.pth", weights_only=True)
    del content["config"]["data"]["class_names"]
    torch.save(content, tmp_path / "run/model_0000001.pth")
    assert train(tmp_path / "data", tmp_path / "run", "--resume") == 0
    assert Predictor(tmp_path / "run").class_names == names


def test_nothing_needs_pkg_resources_or_shapely():
    modules = "d2necks.engine.train, d2necks.engine.predictor, d2necks.engine.check_data, msba.d2, bft.d2"
    result = run_process(
        sys.executable,
        "-c",
        f"import sys; sys.modules.update(pkg_resources=None, shapely=None); import {modules}",
    )
    assert result.returncode == 0, result.stderr


def test_the_held_out_images_stay_the_same_when_others_go(shapes, tmp_path, capsys):
    root, run = shutil.copytree(shapes, tmp_path / "data"), tmp_path / "run"
    (root / "data.yaml").write_text("train: images/train\ntest: images/val\nnames: [a, b, c]")
    assert train(root, run, "train.checkpoint_period=2") == 0
    for file in load_dataset(root).val.files[:5]:
        Path(file).unlink()
    (run / "model_final.pth").unlink()
    capsys.readouterr()
    assert train(root, run, "--resume") == 0
    printed = capsys.readouterr().out
    assert all(
        text in printed for text in ("51 train images", "8 val images", "best checkpoint is chosen afresh")
    )
    assert main(["train", "--eval-only", f"train.output_dir={run}", f"data.root={root}/../data"]) == 0
    assert "8 val images" in capsys.readouterr().out


def test_a_run_s_config_takes_data_with_other_classes(shapes, trained, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "data")
    (root / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [circle, b, c, d]")
    arguments = [
        f"train.init_checkpoint={trained}",
        f"data.root={root}",
        f"train.output_dir={tmp_path / 'new'}",
    ]
    assert main(["train", f"--config-file={trained / 'config.yaml'}", *arguments, "train.epochs=0.1"]) == 0
    assert (len(Predictor(tmp_path / "new").class_names), metrics_of(tmp_path / "new")[-1]["iteration"]) == (
        4,
        1,
    )
