import os

import pytest
import torch

from d2necks.data.shapes import write_shapes
from tests.helpers import train


def pytest_addoption(parser):
    parser.addoption(
        "--gpu", action="store_true", help="leave CUDA visible; tests/engine expects a CPU's exactness"
    )
    parser.addoption(
        "--full-size",
        action="store_true",
        help="do not shrink test_every_config's and test_learning's models",
    )


def pytest_configure(config):
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if "PYTEST_XDIST_WORKER" in os.environ:  # The workers already fill the cores.
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)
    if timeout := os.environ.get("HF_HUB_ETAG_TIMEOUT"):  # httpcore2 2.19 overflows at 2^31 ms.
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(timeout), 10**6))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    write_shapes(root, train=64, val=9, size=160)
    return root


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """A run folder whose model has learned enough to detect something. Copy it before changing it."""
    run = tmp_path_factory.mktemp("trained")
    assert train(shapes, run, "train.max_iter=120", "train.checkpoint_period=50", "train.log_period=20") == 0
    return run
