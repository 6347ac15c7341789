"""Ctrl-C and SIGTERM, held back until the step is done and all ranks can stop together."""

import signal
from typing import Any, Self

import torch
from detectron2.utils import comm
from torch import distributed


class StopRequest:
    """A context in which the signals only set a flag. A second Ctrl-C stops at once."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.signals: list[int] = []
        self.handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self.handlers = {
            number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)
        }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self.handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        if number == signal.SIGINT and number in self.signals:
            raise KeyboardInterrupt
        self.signals.append(number)

    def on_any_rank(self) -> bool:
        count = torch.tensor(len(self.signals), device=self.device)
        if comm.get_world_size() > 1:
            distributed.all_reduce(count)
        return bool(count)
