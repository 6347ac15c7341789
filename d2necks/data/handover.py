"""Getting batches from loader workers to the process that trains.

As tensors, each would hold a file descriptor and a part of /dev/shm, of which containers have little. Through
the workers' pipe, they would take longer to send than to make.
"""

import io
import mmap
import pickle
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

TRAY_BYTES = 2**28
"""Only the pages that are used take memory."""
Receipt = tuple[bytes, list[slice]]


def _from_array(array: np.ndarray, order: list[int]) -> Tensor:
    return torch.from_numpy(array).permute(order)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """As an array in the order of its memory, a tensor is written with no copy."""
        if type(value) is not Tensor:
            return NotImplemented
        order = value.dim_order()
        return _from_array, (value.permute(order).numpy(), np.argsort(order).tolist())


class Trays:
    """Memory that forked workers share. Batch `n` uses tray `n % count`, so at most `count` may be waiting.

    An array that does not fit goes in the receipt, as all do where workers are not forked.
    """

    def __init__(self, count: int) -> None:
        make = (lambda: mmap.mmap(-1, TRAY_BYTES)) if sys.platform == "linux" else bytearray
        self.trays = [np.frombuffer(make(), np.uint8) for _ in range(count)]

    def put(self, number: int, batch: object) -> Receipt:
        tray, places = self.trays[number % len(self.trays)], [slice(0, 0)]

        def left_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            place = slice(places[-1].stop, places[-1].stop + buffer.raw().nbytes)
            if place.stop < len(tray):
                tray[place] = np.frombuffer(buffer.raw(), np.uint8)
                places.append(place)
            return place.stop >= len(tray)

        stream = io.BytesIO()
        _Pickler(stream, protocol=5, buffer_callback=left_in_pickle).dump(batch)
        return stream.getvalue(), places[1:]

    def take(self, number: int, receipt: Receipt) -> Any:
        tray, (pickled, places) = self.trays[number % len(self.trays)], receipt
        return pickle.loads(pickled, buffers=[tray[place].copy() for place in places])
