from d2necks.cli import main
from tests.helpers import metrics_of, only_error


def test_the_demo_learns_and_runs_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo = tmp_path / "output/demo"
    assert main(["demo", "train.max_iter=1"]) == 0
    (demo / "notes.txt").write_text("mine")
    assert main(["demo"]) == 0
    assert metrics_of(demo)[-1]["bbox/AP50"] >= 70
    assert len(list(demo.glob("predictions/*.jpg"))) == 64
    assert (demo / "notes.txt").read_text() == "mine"
    assert [path.name for path in (*tmp_path.iterdir(), *demo.parent.iterdir())] == ["output", "demo"]


def test_the_demo_leaves_another_run_alone(tmp_path, capsys):
    (tmp_path / "model_final.pth").write_text("mine")
    assert main(["demo", "--output", str(tmp_path)]) == 1
    assert "not the demo's" in only_error(capsys)
    assert (tmp_path / "model_final.pth").read_text() == "mine"
