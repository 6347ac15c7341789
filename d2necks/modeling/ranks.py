"""Combining a tensor across the ranks of a run."""

from detectron2.utils import comm
from torch import Tensor, distributed


def sum_across_ranks(x: Tensor) -> Tensor:
    """In place. Every rank must call it."""
    if comm.get_world_size() > 1:
        distributed.all_reduce(x)
    return x


def mean_across_ranks(x: Tensor) -> Tensor:
    return sum_across_ranks(x.clone()) / comm.get_world_size()
