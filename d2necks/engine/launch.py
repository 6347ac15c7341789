"""Starting one process for each rank. Detectron2 0.6's own launcher needs CUDA."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.queues import SimpleQueue

import torch
from detectron2.utils import comm
from torch import distributed, multiprocessing

from d2necks.engine.stopping import on_stop_signals
from d2necks.errors import Stopped, UserError

TIMEOUT = timedelta(minutes=60)


def _under_torchrun() -> bool:
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR"))


@dataclass(frozen=True)
class Cluster:
    """The command line's flags. Under torchrun, its environment takes their place."""

    num_gpus: int = 1
    num_machines: int = 1
    machine_rank: int = 0
    dist_url: str = "auto"

    def __post_init__(self) -> None:
        if self.num_gpus < 1 or self.num_machines < 1:
            raise UserError(
                "--num-gpus and --num-machines must be at least 1. Without CUDA, the CPU is used."
            )
        if not 0 <= self.machine_rank < self.num_machines:
            raise UserError(
                f"--machine-rank must be from 0 to {self.num_machines - 1}, below --num-machines."
            )
        if self.dist_url != "auto" and not self.dist_url.startswith(("tcp://", "file://", "env://")):
            raise UserError(f"--dist-url must be like tcp://HOST:PORT, but is {self.dist_url!r}.")
        if self.num_machines > 1 and self.dist_url == "auto" and not _under_torchrun():
            raise UserError("several machines need --dist-url tcp://HOST:PORT, where HOST is machine 0.")
        if 0 < torch.cuda.device_count() < self.local_ranks:
            raise UserError(
                f"{self.local_ranks} GPUs were asked for, but there are {torch.cuda.device_count()}."
            )

    @property
    def local_ranks(self) -> int:
        return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if _under_torchrun() else self.num_gpus

    @property
    def world_size(self) -> int:
        return int(os.environ["WORLD_SIZE"]) if _under_torchrun() else self.num_gpus * self.num_machines


def launch(job: Callable[[], object], cluster: Cluster) -> None:
    """Run `job` on each of this machine's ranks. If several meet a `UserError`, it is raised once."""
    if cluster.world_size == 1:
        job()
    elif _under_torchrun():
        _run_rank(job, "env://", int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"]), cluster.world_size)
    else:
        _spawn(job, cluster)


def _run_rank(job: Callable[[], object], url: str, rank: int, local_rank: int, world_size: int) -> None:
    cuda = torch.cuda.is_available()
    if cuda:
        torch.cuda.set_device(local_rank)
    try:
        distributed.init_process_group("nccl" if cuda else "gloo", url, TIMEOUT, world_size, rank)
    except (distributed.DistError, ValueError) as error:
        raise UserError(f"the ranks cannot meet at {url}: {str(error).splitlines()[0]}") from error
    job()
    # A gloo thread needs the GIL to free the last message's tensors, and aborts if Python is exiting by then.
    comm.synchronize()
    distributed.destroy_process_group()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _spawn(job: Callable[[], object], cluster: Cluster) -> None:
    url = f"tcp://127.0.0.1:{free_port()}" if cluster.dist_url == "auto" else cluster.dist_url
    errors = multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(1, torch.get_num_threads() // cluster.num_gpus)
    ranks = multiprocessing.spawn(_child, (job, cluster, url, threads, errors), cluster.num_gpus, join=False)
    signalled = False

    def pass_on(*_: object) -> None:
        nonlocal signalled
        signalled = True
        for process in ranks.processes:
            process.terminate()

    try:
        with on_stop_signals(pass_on):
            while not ranks.join():
                pass
    except (multiprocessing.ProcessExitedException, multiprocessing.ProcessRaisedException):
        # When one rank meets a user's mistake, the others only see it vanish.
        if errors.empty() and not signalled:
            raise
    reasons = []
    while not errors.empty():
        reasons.append(errors.get())
    if reasons:
        raise min(reasons, key=lambda reason: isinstance(reason, Stopped))
    if signalled:
        raise KeyboardInterrupt


def _child(
    local_rank: int, job: Callable[[], object], cluster: Cluster, url: str, threads: int, errors: SimpleQueue
) -> None:
    torch.set_num_threads(threads)
    rank = cluster.machine_rank * cluster.num_gpus + local_rank
    try:
        _run_rank(job, url, rank, local_rank, cluster.world_size)
    except Stopped as stop:
        errors.put(stop)
        distributed.destroy_process_group()
    except UserError as error:
        errors.put(error)
        # The other ranks may be waiting for this one, and so would a clean exit for them.
        os._exit(1)
