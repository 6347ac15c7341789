"""Two ranks on one GPU give the step of one rank with the whole batch. They use gloo: NCCL would refuse."""

import pytest
import torch
from torch import distributed, multiprocessing

from d2necks.engine.graphs import SIGHTS, replay_as_graphs
from d2necks.engine.hardware import Hardware
from d2necks.engine.step import Stepper
from tests.helpers import awaken, needs_a_gpu, random_input, relative_error, small_model


def last_gradient(norm, share):
    torch.backends.cudnn.allow_tf32 = False
    hardware = Hardware.choose("fp32")
    model = hardware.place(
        awaken(small_model("MSBA/atss_bft_R_50_1x.py", f"model.backbone.necks.0.norm={norm}"))
    )
    replay_as_graphs(model)
    stepper = Stepper(model, torch.optim.SGD(model.parameters(), 0.0), hardware)
    for step in range(SIGHTS + 2):
        batch = [random_input(128, 160, [[20.3 + 9 * i, 10.2, 90, 100]], seed=4 * step + i) for i in range(4)]
        stepper(batch[share])
    return torch.cat([p.grad.flatten() for p in stepper.parameters]).cpu()


def as_rank(rank, norm, folder):
    distributed.init_process_group("gloo", f"file://{folder}/meeting", world_size=2, rank=rank)
    torch.save(last_gradient(norm, slice(2 * rank, 2 * rank + 2)), folder / f"{rank}.pth")
    distributed.barrier()
    distributed.destroy_process_group()


@needs_a_gpu
@pytest.mark.parametrize("norm", ["SyncBN", "GN"])
def test_with_shared_statistics_and_with_graphs(norm, tmp_path):
    multiprocessing.spawn(as_rank, (norm, tmp_path), 2)
    first, second = (torch.load(tmp_path / f"{rank}.pth") for rank in (0, 1))
    assert torch.equal(first, second)
    with torch.backends.cudnn.flags(enabled=True):
        assert relative_error(first, last_gradient(norm, slice(4))) < 0.01
