"""Small copies of large photos, which take longer to decode than a small model takes to train on them."""

from collections.abc import Callable, Hashable
from typing import Any

KEPT_BYTES = 2**31
"""For each machine."""


class Kept:
    """Keeps what comes first, up to `room` bytes. Epochs are in random order, so evicting gains nothing."""

    def __init__(self, room: float = 0) -> None:
        self.room = room
        self.values: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], Any], size: Callable[[Any], float]) -> Any:
        if key in self.values:
            return self.values[key]
        value = make()
        if size(value) <= self.room:
            self.values[key], self.room = value, self.room - size(value)
        return value
