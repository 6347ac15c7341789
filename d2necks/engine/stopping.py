"""Reasons to stop, held back until the step is done and all ranks can save and stop together."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from detectron2.utils import comm

from d2necks.data.loader import Batch
from d2necks.errors import UserError
from d2necks.modeling.ranks import sum_across_ranks


@contextmanager
def on_stop_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Ctrl-C, SIGTERM, and a lost terminal unless `nohup` has it ignored."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


class StopRequest:
    """Collects this rank's signals, and its failure to read a batch."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.signals: list[int] = []
        self.error: UserError | None = None

    def note_signal(self, number: int, _: object) -> None:
        """A second Ctrl-C stops at once."""
        if number == signal.SIGINT and number in self.signals:
            raise KeyboardInterrupt
        self.signals.append(number)

    def next_batch(self, batches: Iterator[Batch]) -> Batch | None:
        """None on every rank, if any rank has a reason to stop."""
        batch = None
        try:
            batch = next(batches)
        except UserError as error:
            self.error = error
        return None if self.on_any_rank() else batch

    def on_any_rank(self) -> bool:
        """Every rank must call it."""
        reasons = torch.tensor(len(self.signals) + (self.error is not None))
        return bool(sum_across_ranks(reasons.to(self.device)) if comm.get_world_size() > 1 else reasons)
