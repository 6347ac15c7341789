"""What a release stored still predicts the same, and resumes."""

import shutil
from pathlib import Path

import pytest
import torch

from d2necks import Predictor
from d2necks.cli import main
from tests.released import store

RUNS = sorted(Path(__file__).parent.glob("format_*/*"))


@pytest.fixture(params=RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store.write_data()
    return shutil.copytree(request.param, Path(request.param.name))


def test_predicts_the_same(run):
    found, (boxes, scores) = Predictor(run, precision="fp32")(store.IMAGE), torch.load(run / "detections.pth")
    torch.testing.assert_close(found.scores, scores)
    torch.testing.assert_close(found.pred_boxes.tensor.sort(0)[0], boxes.sort(0)[0], rtol=0, atol=1e-3)


@pytest.mark.parametrize("with_the_first_command", [False, True])
def test_resumes(run, with_the_first_command, capsys):
    command = store.command(run.name) if with_the_first_command else ["train", f"train.output_dir={run}"]
    assert main([*command, "--resume"]) == 0
    printed = capsys.readouterr().out
    assert "after step 3" in printed
    assert "\nnote" not in printed
    assert (run / "model_final.pth").is_file()
