"""Weights from a URL, served here."""

import functools
import http.server
import threading

import pytest
import torch

from d2necks.cli import main
from d2necks.engine.weights import read_weights
from d2necks.errors import UserError
from tests.engine.test_foreign_weights import AS_STOCK
from tests.helpers import (
    only_error,
    shrinking,
)
from tests.stock import save_as_zoo, stock_config, stock_model


class Files(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, output):
        output.write(source.read(1000 if self.path.endswith("?cut") else -1))

    def log_message(self, *_):
        pass


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_url_is_downloaded_whole_and_once(served, tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        torch.save({folder: torch.zeros(1000)}, tmp_path / folder / "model.pth")
    for path, message in [("c/model.pth", "404"), ("a/model.pth?cut", "ended early"), ("a/", "web page")] * 2:
        with pytest.raises(UserError, match=message):
            read_weights(f"{served}/{path}")
    for _ in range(2):
        assert [list(read_weights(f"{served}/{x}/model.pth").tensors) for x in "ab"] == [["a"], ["b"]]
        (tmp_path / "a/model.pth").unlink(missing_ok=True)


def test_evaluating_a_url_needs_the_config_and_the_classes(served, shapes, tmp_path, capsys):
    name = "baselines/faster_rcnn_R_50_1x.py"
    save_as_zoo(stock_model(stock_config("faster_rcnn")), tmp_path / "a.pkl")
    arguments = ["train", "--eval-only", f"train.init_checkpoint={served}/a.pkl", f"data.root={shapes}"]
    assert main(arguments) == 1
    assert "--config-file" in only_error(capsys)
    assert main([*arguments, f"--config-file={name}", *shrinking(name), *AS_STOCK[:2]]) == 1
    assert "not trained on the data's classes circle" in only_error(capsys)
