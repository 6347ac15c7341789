"""What a run tells its user: on the terminal, in `log.txt`, in `metrics.json` and in TensorBoard."""

import errno
import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import datetime, timedelta
from typing import Any, Self

from detectron2.utils import comm
from detectron2.utils.events import EventStorage, JSONWriter, TensorboardXWriter
from tqdm import tqdm

from d2necks.engine.hardware import Hardware
from d2necks.engine.plan import Plan
from d2necks.errors import UserError, some
from d2necks.output import make_folder, printable

SUMMARY = ("AP", "AP50", "AP75", "APs", "APm", "APl")


def describe(plan: Plan, hardware: Hardware, weights: str, training: bool) -> str:
    """What is in effect."""
    dataset, train, ranks = plan.dataset, plan.train, plan.cluster.world_size
    splits = {"train": dataset.train, "val": dataset.val} if training else {"val": dataset.val}
    sizes = [
        f"{len(split)} {name} images ({(split.counts == 0).sum()} empty), {len(split.objects)} objects"
        for name, split in splits.items()
    ]
    held_out = " (held out from train, as the data has no val split)" if dataset.held_out else ""
    device = hardware.describe_device()
    if ranks > 1 and hardware.device.type == "cuda":
        device = f"{ranks} x {device}, over NCCL"
    elif ranks > 1:
        device = f"no CUDA, so {ranks} CPU processes over gloo; each: {device}"
    rows = {
        "data": f"{plan.data.root} ({dataset.format}): {'; '.join(sizes)}{held_out}",
        "classes": f"{len(dataset.classes)}: {some(dataset.classes, 10)}",
        "device": device,
        "precision": hardware.describe_precision(),
    }
    if training:
        schedule, share = plan.schedule, train.batch_size // ranks // train.accumulate
        decay = (
            "cosine decay" if schedule.settings.decay == "cosine" else f"x0.1 at steps {schedule.drop_steps}"
        )
        rows |= {
            "batch": f"{train.batch_size} = {ranks} rank(s) x {train.accumulate} pass(es) x {share} image(s)",
            "learning rate": f"{schedule.peak:.4g}, after {schedule.warmup_steps} warm-up steps; {decay}",
            "steps": f"{plan.steps} ({plan.steps / plan.epoch_steps:.3g} epochs of {plan.epoch_steps})",
        }
    rows |= {"weights": weights, "output": str(plan.folder.path)}
    return "\n".join(
        f"{name:<14} {text}" for name, text in [*rows.items(), *(("note", n) for n in plan.notes)]
    )


class Reporter(ExitStack):
    """A context for the steps from `start` to `stop`. Only rank 0 writes.

    It holds the `EventStorage` in which Detectron2's heads put their own figures.
    """

    def __init__(self, plan: Plan, start: int, stop: int) -> None:
        super().__init__()
        self.plan, self.start, self.stop = plan, start, stop
        self.main = comm.is_main_process()

    def __enter__(self) -> Self:
        self.storage = self.enter_context(EventStorage(max(0, self.start - 1)))
        if self.main:
            folder = self.plan.folder
            make_folder(folder.path)
            self.log = self.enter_context(folder.log.open("a", encoding="utf-8", errors="backslashreplace"))
            folder.claim(self.log, self.plan.seen)
            folder.open(self.plan.config, self.start)
            self.writers = [
                JSONWriter(str(folder.metrics)),
                TensorboardXWriter(str(folder.path), purge_step=self.start),
            ]
            for writer in self.writers:
                self.callback(writer.close)
        quiet = not self.main or self.start == self.stop
        self.bar = self.enter_context(
            tqdm(
                initial=self.start,
                total=self.stop,
                unit="step",
                smoothing=0.02,
                dynamic_ncols=True,
                disable=quiet or None,
            )
        )
        self.began = time.monotonic()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """A full disk fails the log and the metrics as well, and again when they are closed."""
        try:
            super().__exit__(kind, error, traceback)
        except OSError as closing:
            error = error or closing
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UserError(f"cannot write in {self.plan.folder.path}: {error.strerror}.") from error

    def say(self, text: str, terminal: bool = True) -> None:
        if self.main:
            print(f"[{datetime.now():%Y-%m-%d %H:%M:%S}] {text}", file=self.log, flush=True)
            if terminal:
                with tqdm.external_write_mode():
                    print(printable(text), flush=True)

    def step(self, done: int, lr: float, metrics: Mapping[str, float]) -> None:
        self.storage.put_scalars(**metrics)
        self.storage.put_scalar("lr", lr, smoothing_hint=False)
        loss = self.storage.history("total_loss").median(20)
        epoch = done / self.plan.epoch_steps
        self.bar.set_postfix_str(f"epoch {epoch:.1f}, loss {loss:.3f}", refresh=False)
        self.bar.update()
        if done % self.plan.train.log_period == 0 or done == self.stop:
            pace = (time.monotonic() - self.began) / (done - self.start)
            left = timedelta(seconds=round(pace * (self.stop - done)))
            line = f"step {done}/{self.stop}  epoch {epoch:.1f}  loss {loss:.3f}  lr {lr:.3g}"
            self.say(f"{line}  {pace:.2f} s/step  {left} left", terminal=bool(self.bar.disable))

    def evaluation(self, tasks: Mapping[str, Mapping[str, float]], by_class: bool) -> None:
        """A size or class with no objects has no AP, and is left out of the metrics."""
        for task, results in tasks.items():
            for name, value in results.items():
                if not math.isnan(value):
                    self.storage.put_scalar(f"{task}/{name}", value, smoothing_hint=False)
            kind = "mask " if task == "segm" else ""
            texts = {name: "-" if math.isnan(value) else f"{value:.1f}" for name, value in results.items()}
            self.say(f"val  {kind}" + "  ".join(f"{name} {texts[name]}" for name in SUMMARY))
            classes = ", ".join(f"{name[3:]} {text}" for name, text in texts.items() if name not in SUMMARY)
            self.say(f"{kind}AP by class: {classes}", terminal=by_class)

    def write(self) -> None:
        """Detectron2's writers take each step once, so call this after all of a step's figures are in."""
        for writer in self.writers if self.main else ():
            writer.write()
