"""Activation checkpointing: keep only each block's input, and run the block again in the backward pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from d2necks.modeling.adapter import NeckBackbone


def recompute_activations(backbone: NeckBackbone) -> None:
    """For each block of the bottom-up network, and each neck. No result or name changes."""
    for module in (*backbone.bottom_up.blocks(), *backbone.necks):
        module.forward = partial(_run, module, module.forward)  # type: ignore[method-assign]


def _run(module: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    contexts = nullcontext(), _keeping_statistics(module)
    return checkpoint(forward, *args, use_reentrant=False, context_fn=lambda: contexts, **kwargs)


@contextmanager
def _keeping_statistics(module: nn.Module) -> Iterator[None]:
    """The second pass must not count its batch again, so its batch norms update copies."""
    norms = [m for m in module.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm) and m.training]
    buffers = [(norm, name, buffer) for norm in norms for name, buffer in norm.named_buffers(recurse=False)]
    for norm, name, buffer in buffers:
        setattr(norm, name, buffer.clone())
    try:
        yield
    finally:
        for norm, name, buffer in buffers:
            setattr(norm, name, buffer)
