"""Zoo folders and safetensors files."""

import hashlib
import os
import pickle
import shutil

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig, instantiate
from safetensors.torch import save_file

from d2necks import Predictor, model_zoo
from d2necks.cli import main
from d2necks.engine.config import shipped_configs
from d2necks.errors import UserError
from tests.helpers import (
    assert_same_detections,
    contents_of,
    metrics_of,
    only_error,
    random_input,
    train,
    with_files_limited_to,
)

OUTPUTS = {"zoo": "zoo", "safetensors": "model.safetensors"}


def export(model, kind, output, *more):
    return main(["export", str(model), "--format", kind, "--output", str(output), *more])


@pytest.mark.parametrize("kind", OUTPUTS)
def test_an_export_detects_exactly_as_its_run_and_trains_on(shapes, trained, tmp_path, kind):
    output = tmp_path / OUTPUTS[kind]
    assert export(trained, kind, output) == 0
    ours, theirs = Predictor(output), Predictor(trained)
    assert (ours.class_names, ours.category_ids) == (theirs.class_names, theirs.category_ids)
    for found, expected in zip(ours(shapes / "images/val"), theirs(shapes / "images/val"), strict=True):
        assert_same_detections(found, expected, rtol=0, atol=0)
    assert (
        main(
            [
                "train",
                "--eval-only",
                f"train.init_checkpoint={output}",
                f"train.output_dir={tmp_path / 'eval'}",
            ]
        )
        == 0
    )
    assert metrics_of(tmp_path / "eval")[-1]["bbox/AP"] == metrics_of(trained)[-1]["bbox/AP"]
    assert train(shapes, tmp_path / "next", f"train.init_checkpoint={output}") == 0


def test_stock_detectron2_loads_the_zoo_folder(trained, tmp_path):
    assert export(trained / "model_0000099.pth", "zoo", tmp_path) == 0
    (file,) = tmp_path.glob("*.pkl")
    assert file.name == f"model_final_{hashlib.md5(file.read_bytes()).hexdigest()[:6]}.pkl"
    assert file.stat().st_size < (trained / "model_0000099.pth").stat().st_size / 2
    model = instantiate(LazyConfig.load(str(tmp_path / "config.yaml")).model).eval()
    DetectionCheckpointer(model).load(str(file))
    run = torch.load(trained / "model_0000099.pth", weights_only=True)["model"]
    torch.testing.assert_close(dict(model.state_dict()), run, rtol=0, atol=0)
    with torch.no_grad():
        assert model([random_input(64, 64)])[0]["instances"].image_size == (64, 64)
    assert "It was not measured at this step" in (tmp_path / "README.md").read_text()


def test_the_card(shapes, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "data")
    (root / "data.yaml").write_text(
        "train: images/train\nval: images/val\nnames: ['a|b', '<img src=x>', '[c](d)']"
    )
    assert train(root, tmp_path / "run", "train.seed=7") == 0
    assert export(tmp_path / "run", "safetensors", tmp_path / "a.safetensors") == 0
    assert export(tmp_path / "a.safetensors", "zoo", tmp_path / "zoo") == 0
    card = (tmp_path / "zoo/README.md").read_text()
    assert f"| Boxes | {metrics_of(tmp_path / 'run')[-1]['bbox/AP']:.1f} |" in card
    assert all(text in card for text in (r"| a\|b |", r"\<img src=x\>", r"\[c\](d)", "| total |"))
    command = next(line for line in card.splitlines() if "train_net.py" in line)
    assert all(part in command for part in ("--config-file=demo.py", "train.seed=7", f"data.root={root}"))


def test_an_export_replaces_only_an_earlier_export(trained, tmp_path, capsys):
    for model in (trained / "model_0000049.pth", trained):
        assert export(model, "zoo", tmp_path / "zoo") == 0
    assert len(contents_of(tmp_path / "zoo")) == 3
    (tmp_path / "zoo/model_final_mine.pkl").touch()
    for kind, output in (
        ("zoo", tmp_path / "zoo"),
        ("zoo", trained),
        ("safetensors", trained / "model_final.pth"),
    ):
        before = contents_of(tmp_path), contents_of(trained)
        assert export(trained, kind, output) == 1
        assert "--output" in only_error(capsys)
        assert (contents_of(tmp_path), contents_of(trained)) == before


@pytest.mark.parametrize("kind", OUTPUTS)
def test_an_export_that_fails_part_way_leaves_the_earlier_one(trained, tmp_path, kind):
    assert export(trained / "model_0000049.pth", kind, tmp_path / OUTPUTS[kind]) == 0
    before = contents_of(tmp_path)
    result = with_files_limited_to(
        500_000, "export", trained, f"--format={kind}", "--output", tmp_path / OUTPUTS[kind]
    )
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert contents_of(tmp_path) == before


def test_a_cut_or_foreign_file_gets_one_line(shapes, trained, tmp_path, capsys):
    assert (
        export(trained, "zoo", tmp_path) == export(trained, "safetensors", tmp_path / "cut.safetensors") == 0
    )
    for file in (*tmp_path.glob("*.pkl"), tmp_path / "cut.safetensors"):
        os.truncate(file, 50_000)
    save_file({"weight": torch.zeros(1)}, tmp_path / "foreign.safetensors")
    (tmp_path / "foreign.pkl").write_bytes(pickle.dumps({"model": {}, "__author__": "someone"}))
    torch.save({"format_version": 1, "model": {}}, tmp_path / "foreign.pth")
    for file in [tmp_path / "README.md", *tmp_path.glob("*.[ps]*")]:
        assert main(["predict", str(file), str(shapes), "--output", str(tmp_path / "out")]) == 1
        assert ("not a d2necks checkpoint" if "foreign" in file.name else "damaged") in only_error(capsys)


def test_the_model_zoo_builds_every_config_and_has_no_coco_weights():
    for name in shipped_configs():
        assert model_zoo.get_config(name).train.batch_size > 0
    for name in ("MSBA/htc_R_50_1x.py", "BFT/atss_timm_1x.py"):
        with torch.device("meta"):
            assert len(instantiate(model_zoo.get_config(name).model).backbone.output_shape()) == 5
        for function in (model_zoo.get, model_zoo.get_config):
            with pytest.raises(UserError, match="no trained weights"):
                function(name, trained=True)
    assert model_zoo.get("demo.py", device="cpu").head.num_classes == 80
    with pytest.raises(UserError, match=r"Did you mean 'BFT/atss_R_50_1x.py'"):
        model_zoo.get("BFT/atss_R50_1x.py")
