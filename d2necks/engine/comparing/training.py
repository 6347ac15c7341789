"""Training a comparison's runs: one by one in this process, or several at once, each in its own."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, NamedTuple

import torch

from d2necks.engine import train
from d2necks.engine.comparing.runs import Run
from d2necks.engine.hardware import Hardware
from d2necks.engine.stopping import on_stop_signals
from d2necks.errors import Stopped, UserError

STOPPED = "Stopped, and saved. Run the same command again to go on."


def _prepare(run: Run) -> list[str]:
    """The overrides that train this run with `--resume`."""
    run.write_config()
    return [*run.plan.command, f"train.output_dir='{run.plan.folder.path}'"]


def _failure(run: Run, cause: str) -> UserError:
    """Training's own advice ends in --resume, which a comparison always does."""
    return UserError(f"{run.title}: {cause.replace('add --resume', 'run the comparison again')}")


def one_by_one(runs: list[Run], starting: Callable[[Run], None], done: Callable[[Run], None]) -> None:
    for run in runs:
        starting(run)
        overrides = _prepare(run)
        try:
            train.run(None, overrides, run.plan.cluster, resume=True, trust=run.packages)
        except Stopped as stop:
            raise Stopped(STOPPED) from stop
        except UserError as error:
            raise _failure(run, str(error)) from error
        done(run)


class _Job(NamedTuple):
    run: Run
    process: subprocess.Popen[bytes]
    errors: IO[bytes]

    def failure(self) -> Exception:
        if self.process.returncode == 130:
            return Stopped(STOPPED)
        self.errors.seek(0)
        lines = self.errors.read().decode(errors="replace").strip().splitlines()
        killed = f"its process ended with status {self.process.returncode}. If memory ran out, lower --jobs."
        failed = self.process.returncode > 0 and lines
        return _failure(self.run, lines[-1].removeprefix("error: ") if failed else killed)


def _environment(slot: int, jobs: int, ranks: int) -> dict[str, str]:
    """Its share of the cores, and its GPUs. With more jobs than GPUs, some share one."""
    environment = os.environ | {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // jobs))}
    if count := torch.cuda.device_count():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
        own = (visible[(slot * ranks + rank) % count] for rank in range(ranks))
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(own)
    return environment


def _start(run: Run, slot: int, jobs: int, errors: IO[bytes]) -> _Job:
    overrides, ranks = _prepare(run), run.plan.cluster.num_gpus
    if run.plan.data.workers is None:
        overrides.append(f"data.workers={Hardware.choose().loader_workers(jobs * ranks)}")
    flags = ["--resume", f"--num-gpus={ranks}", *(f"--trust={package}" for package in run.packages)]
    process = subprocess.Popen(
        [sys.executable, "-m", "d2necks", "train", *flags, *overrides],
        stdout=subprocess.DEVNULL,
        stderr=errors,
        env=_environment(slot, jobs, ranks),
    )
    return _Job(run, process, errors)


def side_by_side(
    runs: list[Run],
    starting: Callable[[Run], None],
    done: Callable[[Run], None],
    jobs: int,
) -> None:
    """After a stop signal or a failure, the runs that are under way save and end before this does."""
    waiting, signals = list(runs), list[int]()
    active: dict[int, _Job] = {}
    with on_stop_signals(lambda number, _: signals.append(number)), ExitStack() as files:
        try:
            while waiting or active:
                if signals:
                    raise Stopped(STOPPED)
                for slot in range(jobs):
                    if slot in active and active[slot].process.poll() is not None:
                        job = active.pop(slot)
                        if job.process.returncode:
                            raise Stopped(STOPPED) if signals else job.failure()
                        done(job.run)
                    if slot not in active and waiting:
                        starting(waiting[0])
                        errors = files.enter_context(tempfile.TemporaryFile())
                        active[slot] = _start(waiting.pop(0), slot, jobs, errors)
                time.sleep(0.1)
        finally:
            for job in active.values():
                job.process.terminate()
            for job in active.values():
                job.process.wait()
