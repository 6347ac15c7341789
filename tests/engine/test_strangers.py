"""A stranger's file runs no code."""

import os
import pickle
import shutil

import pytest
import torch
import yaml

from d2necks.cli import main
from d2necks.engine.weights import read_weights
from d2necks.errors import UserError
from tests.helpers import (
    only_error,
)


def test_a_starting_checkpoint_s_config_imports_nothing(trained, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    content = torch.load(trained / "model_final.pth", weights_only=True)
    content["config"]["model"]["head"]["_target_"] = "planted.Head"
    torch.save(content, tmp_path / "a.pth")
    assert read_weights(str(tmp_path / "a.pth")).required == {}


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.makedirs, (self.path,)


@pytest.mark.parametrize("place", ["pkl", "pth", "old pth", "config", "yaml"])
def test_nothing_in_a_stranger_s_file_is_run(tmp_path, place):
    made, file = tmp_path / "made", tmp_path / f"a.{'pkl' if place == 'pkl' else 'pth'}"
    content = {"model": {"neck.weight": torch.zeros(1)}, "meta": MakesAFolder(made)}
    if place == "config":
        content["meta"] = {"cfg": f"import os\nmodel = dict(type=os.makedirs({str(made)!r}))"}
    if place == "yaml":
        content = {"model": {"roi_heads.weight": torch.zeros(1)}}
        (tmp_path / "config.yaml").write_text(yaml.dump({"MODEL": MakesAFolder(made)}))
    if place == "pkl":
        file.write_bytes(pickle.dumps(content | {"model": {"a": MakesAFolder(made)}}))
    else:
        torch.save(content, file, _use_new_zipfile_serialization=place != "old pth")
    with pytest.raises(UserError):
        read_weights(str(file))
    assert not made.exists()


@pytest.mark.parametrize("form", ["value", "interpolation", "target"])
def test_no_command_runs_a_stranger_s_config(shapes, trained, tmp_path, capsys, form):
    run, made = shutil.copytree(trained, tmp_path / "run"), tmp_path / "made"
    content = torch.load(run / "model_final.pth", weights_only=True)
    call = {"_target_": "os.makedirs", "name": str(made)}
    escaped = f"\\${{oc.create:{{_target_: os.makedirs, name: '{made}'}}}}"
    content["config"]["model"]["pixel_mean"] = {"value": [call, 1], "interpolation": escaped, "target": call}[
        form
    ]
    torch.save(content, run / "model_final.pth")
    (run / "config.yaml").write_text(yaml.safe_dump(content["config"]))
    start = [f"train.init_checkpoint={run}", f"train.output_dir={tmp_path / 'new'}", f"data.root={shapes}"]
    for arguments in (
        ["train", "--config-file=demo.py", *start],
        ["train", "--config-file=demo.py", "--eval-only", *start],
        ["train", "--eval-only", *start],
        ["train", f"--config-file={run / 'config.yaml'}", *start[1:]],
        ["train", "--resume", f"train.output_dir={run}"],
        ["cost", str(run)],
        ["export", str(run), "--format=zoo", f"--output={tmp_path / 'zoo'}"],
    ):
        assert main(arguments) == 1
        only_error(capsys)
    assert not made.exists()
