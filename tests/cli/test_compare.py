import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

from d2necks.cli import main
from d2necks.data.shapes import write_shapes
from d2necks.engine.comparing.progress import duration, time_side_by_side
from tests.helpers import contents_of, metrics_of, only_error, train_arguments, weights_of

STEPS = 3
IDENTITY = "model.backbone.necks.0.identity_start"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_shapes(root, train=8, val=2, size=64)
    return root


def arguments(data, output, *extra):
    """With no threshold, even an untrained model has an AP above 0."""
    small = [f"train.max_iter={STEPS}", "data.test_size=[64,64]", "model.head.score_threshold=0"]
    overrides = [*small, f"{IDENTITY}=False", *extra]
    return ["compare", "--necks=fpn,msba", "--seeds=1", *train_arguments(data, output, *overrides)]


def results(output):
    return json.loads((output / "compare.json").read_text())


def runs_of(output):
    return {name: [output / run for run in neck["runs"]] for name, neck in results(output)["necks"].items()}


@pytest.fixture(scope="module")
def compared(data, tmp_path_factory):
    output = tmp_path_factory.mktemp("compared")
    assert main(arguments(data, output, "--seeds=2", "train.checkpoint_period=2")) == 0
    return output


@pytest.fixture
def copy(compared, tmp_path):
    return shutil.copytree(compared, tmp_path / "copy")


def finished(capsys, *command):
    """How many runs a dry run would reuse."""
    capsys.readouterr()
    assert main([*arguments(*command), "--dry-run"]) == 0
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("time"))
    return int(line.split()[-7])


def test_the_figures_are_those_of_each_neck_s_runs(compared):
    necks = results(compared)["necks"]
    for name, runs in runs_of(compared).items():
        assert necks[name]["ap"] == [metrics_of(run)[-1]["bbox/AP"] for run in runs]
        for seed, run in enumerate(runs):
            config = torch.load(run / "model_final.pth")["config"]
            (neck,) = config["model"]["backbone"]["necks"]
            assert (config["train"]["seed"], neck["_target_"].lower().split(".")[-1]) == (seed, name)
        assert 0 < necks[name]["latency_ms"]["low"] <= necks[name]["latency_ms"]["median"]
    assert len({ap for neck in necks.values() for ap in neck["ap"]}) > 2
    for cost in ("gmacs", "parameters"):
        assert necks["msba"][cost]["neck"] > necks["fpn"][cost]["neck"]
        assert necks["msba"][cost]["head"] == necks["fpn"][cost]["head"]
    assert all((compared / f"compare.{kind}").stat().st_size for kind in ("md", "tex", "html"))


def test_a_seed_gives_each_neck_the_same_first_step(data, tmp_path):
    """A stage starts as the identity, so the loss is the same only if the weights and the batch are."""
    one_step = ["--necks=msba+bft", f"{IDENTITY}=True", "train.max_iter=1", "train.seed=7"]
    assert main(arguments(data, tmp_path, *one_step)) == 0
    (plain,), (both,) = runs_of(tmp_path).values()
    assert metrics_of(both)[0]["total_loss"] == pytest.approx(metrics_of(plain)[0]["total_loss"], rel=1e-5)
    assert results(tmp_path)["seeds"] == [7]


def test_finished_runs_are_reused_even_if_the_data_has_moved(data, copy, tmp_path, capsys):
    before, scores = contents_of(copy / "runs"), results(copy)["necks"]["msba"]["ap"]
    moved = shutil.copytree(data, tmp_path / "moved")
    assert main(arguments(moved, copy, "train.log_period=1")) == 0
    assert contents_of(copy / "runs") == before
    assert results(copy)["necks"]["msba"]["ap"] == scores[:1]
    assert "no interval is possible" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "reused"),
    [("schedule.base_lr=0.001", 0), ("train.max_iter=2", 0), ("msba:model.backbone.necks.0.srt=False", 1)],
)
def test_another_config_is_another_run(data, compared, capsys, change, reused):
    before = contents_of(compared)
    assert finished(capsys, data, compared, change) == reused
    assert contents_of(compared) == before


@pytest.mark.parametrize("file", ["labels/val/val_0000.txt", "images/train/train_0003.jpg"])
def test_other_data_is_another_run(data, compared, tmp_path, capsys, file):
    other = shutil.copytree(data, tmp_path / "other")
    content = bytearray((other / file).read_bytes())
    content[content.index(b"\xff\xdb") + 9 if file.endswith("jpg") else 7] ^= 1
    (other / file).write_bytes(content)
    assert finished(capsys, other, compared) == 0


def test_a_neck_whose_code_was_edited_is_another_run(data, tmp_path, monkeypatch, capsys):
    source = tmp_path / "edited_neck.py"
    source.write_text("from msba import MSBA\n\nclass Mine(MSBA):\n    pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    mine = ["--necks=own", "--trust=edited_neck", "own:model.backbone.necks.0._target_=edited_neck.Mine"]
    assert main(arguments(data, tmp_path / "out", *mine)) == 0
    source.write_text(source.read_text().replace("pass", "def merge(self, maps, image): return maps"))
    assert finished(capsys, data, tmp_path / "out", *mine) == 1


def test_a_run_that_was_changed_by_hand_is_kept_but_not_used(data, copy):
    (run, _), (other, _) = runs_of(copy).values()
    (run / "model_final.pth").unlink()
    assert main(["train", "--resume", f"train.output_dir={run}", "optimizer.lr=0.1"]) == 0
    before = contents_of(run)
    assert main(arguments(data, copy)) == 0
    assert contents_of(run) == before
    assert runs_of(copy) == {"fpn": [run.with_name(f"{run.name}-2")], "msba": [other]}


def test_an_interrupted_comparison_ends_as_an_unbroken_one(data, compared, copy, capsys):
    (unscored, _), (halfway, _) = runs_of(copy).values()
    (unscored / "metrics.json").write_text("")
    (halfway / "model_final.pth").unlink()
    assert main(arguments(data, copy, "--seeds=2")) == 0
    assert "msba, seed 0, from step 2" in capsys.readouterr().out
    torch.testing.assert_close(weights_of(halfway), weights_of(runs_of(compared)["msba"][0]), rtol=0, atol=0)
    for name, neck in results(compared)["necks"].items():
        assert results(copy)["necks"][name]["ap"] == neck["ap"]


def test_runs_side_by_side_all_save_when_the_comparison_is_stopped(data, tmp_path):
    endless = arguments(data, tmp_path, "--jobs=2", "train.max_iter=100000", "train.log_period=1")
    process = subprocess.Popen(
        [sys.executable, "-m", "d2necks", *endless], stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    try:
        while sum("step 1/" in log.read_text() for log in tmp_path.glob("runs/*/log.txt")) < 2:
            assert process.poll() is None
            time.sleep(0.05)
        process.terminate()
        assert "Run the same command again" in process.communicate(timeout=120)[1]
    except BaseException:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert process.returncode == 130
    assert len(list(tmp_path.glob("runs/*/model_*.pth"))) == 2


def test_a_run_that_diverges_is_named(data, tmp_path, capsys):
    hot = ["fpn:optimizer.lr=1e30", "schedule.warmup_factor=0", "train.max_iter=12"]
    assert main(arguments(data, tmp_path, *hot)) == 1
    assert only_error(capsys).startswith("error: fpn, seed 0: training diverged")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--necks=fpn,msbaa"], "unknown neck 'msbaa'. Did you mean 'msba'?"),
        (["--necks=fpn,,bft"], "unknown neck ''"),
        (["--necks=bft+msba"], "must come first"),
        (["--necks=bft,bft"], "twice"),
        (["--necks=fpn"], "nothing to compare"),
        (["--seeds=0"], "at least 1"),
        (["--num-gpus=3"], "does not divide"),
        (["train.epoch=1"], "Did you mean 'train.epochs'?"),
        (["bft:optimizer.lr=1"], "not in --necks"),
        (["msba:train.seed=1"], "from being pairs"),
        (["msba:model.backbone.necks.0.heads=5"], "with the neck msba: MSBA's 32 channels"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(data, tmp_path, capsys, extra, message):
    assert main(arguments(data, tmp_path / "out", *extra)) == 1
    assert message in only_error(capsys)
    assert not (tmp_path / "out").exists()


def test_the_estimate_s_arithmetic():
    assert [time_side_by_side([4, 1, 1, 3], jobs) for jobs in (1, 2, 9)] == [9, 5, 4]
    assert [duration(x) for x in (0.2, 100, 150, 4000, 9000)] == [
        "1 s",
        "100 s",
        "2.5 min",
        "67 min",
        "2.5 h",
    ]
