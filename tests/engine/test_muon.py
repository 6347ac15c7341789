import copy

import pytest
import torch
from torch import nn, optim

from d2necks.engine.muon import Muon, orthogonalised
from tests.helpers import relative_error, train, weights_of

SETTINGS = {"lr": 0.01, "weight_decay": 0.1}


@pytest.mark.parametrize("shape", [(20, 70), (70, 20)])
def test_it_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrix = torch.randn(shape, dtype=torch.float64) * torch.logspace(0, -1, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    middle = left.T @ orthogonalised(torch.stack([matrix, 9 * matrix.flip(0)]))[0] @ right.T
    torch.testing.assert_close(middle, middle.diag().diag())
    assert 0.65 < middle.diag().min() < middle.diag().max() < 1.25
    assert not orthogonalised(torch.zeros(1, *shape)).any()


@pytest.mark.skipif(not hasattr(optim, "Muon"), reason="torch has Muon from 2.9")
def test_it_follows_torch_s_muon_and_adamw():
    layers = {"bottom_up": nn.Linear(20, 20), "neck": nn.Conv2d(4, 24, 3), "output": nn.Linear(20, 3)}
    model = nn.ModuleDict(layers).to(memory_format=torch.channels_last)
    start = {name: p.detach().clone().flatten(min(1, p.ndim - 1)) for name, p in model.named_parameters()}
    flat = copy.deepcopy(start)
    optimizers = [
        Muon(model.named_parameters(), fused=True, **SETTINGS),
        optim.Muon([flat["neck.weight"]], adjust_lr_fn="match_rms_adamw", **SETTINGS),
        optim.AdamW([p for name, p in flat.items() if name != "neck.weight"], **SETTINGS),
    ]
    for _ in range(5):
        for name, parameter in model.named_parameters():
            parameter.grad = torch.randn_like(parameter)
            flat[name].grad = parameter.grad.reshape_as(flat[name]).clone()
        for optimizer in optimizers:
            optimizer.step()
    for name, parameter in model.named_parameters():
        moved = parameter.reshape_as(flat[name]) - start[name]
        # torch's iteration is in bfloat16.
        assert relative_error(moved, flat[name] - start[name]) < (0.03 if name == "neck.weight" else 1e-4)


def test_a_run_with_balanced_classes_resumes_bit_for_bit(shapes, tmp_path):
    recipe = ["optimizer._target_=d2necks.engine.muon.Muon", "data.class_balance=0.5"]
    recipe += ["train.checkpoint_period=2"]
    assert train(shapes, tmp_path, *recipe) == 0
    unbroken = weights_of(tmp_path)
    (tmp_path / "model_final.pth").unlink()
    assert train(shapes, tmp_path, *recipe, "--resume") == 0
    torch.testing.assert_close(weights_of(tmp_path), unbroken, rtol=0, atol=0)
