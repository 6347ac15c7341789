"""Choosing the device, the precision and the memory layout."""

import ctypes
import os
import platform
import sys
from dataclasses import dataclass
from typing import Self

import torch

from d2necks.errors import UserError
from d2necks.modeling import Detector

PRECISIONS = {
    **dict.fromkeys(("fp32", "float32"), torch.float32),
    **dict.fromkeys(("bf16", "bfloat16"), torch.bfloat16),
    **dict.fromkeys(("fp16", "float16"), torch.float16),
}


def _fastest_dtype(device: torch.device) -> torch.dtype:
    """Half precision only where the hardware has it: emulated, it is slower than float32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else torch.float32


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, precision: str = "auto", device: str | torch.device | None = None) -> Self:
        if precision != "auto" and precision not in PRECISIONS:
            raise UserError(f"unknown precision {precision!r}. Use auto, fp32, bf16 or fp16.")
        try:
            device = torch.empty(0, device=device or ("cuda" if torch.cuda.is_available() else "cpu")).device
        except (RuntimeError, AssertionError) as error:
            raise UserError(f"cannot use the device {device!r}: {str(error).splitlines()[0]}") from error
        return cls(device, PRECISIONS.get(precision) or _fastest_dtype(device))

    @property
    def memory_format(self) -> torch.memory_format:
        """cuDNN's channels-last kernels are the faster ones only in half precision."""
        slower = self.device.type != "cpu" and self.dtype == torch.float32
        return torch.contiguous_format if slower else torch.channels_last

    def place(self, model: Detector) -> Detector:
        model.memory_format = self.memory_format
        return model.to(self.device, memory_format=self.memory_format)  # type: ignore[call-overload]

    def autocast(self) -> torch.autocast:
        half = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if half else None, enabled=half)

    def loader_workers(self, local_ranks: int) -> int:
        """On a CPU, a worker would only take a core from the model."""
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        return 0 if self.device.type == "cpu" else max(1, min(8, cores // local_ranks - 1))

    def describe_device(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return f"CPU, {torch.get_num_threads()} thread(s)"

    def describe_precision(self) -> str:
        layout = ", channels-last" if self.memory_format == torch.channels_last else ""
        return str(self.dtype).removeprefix("torch.") + layout


def keep_freed_memory(most: int = -1) -> None:
    """Stop glibc from returning each large tensor to the kernel, only to fault its pages in again.

    It returns a block of over 1 GiB, and the heap's unused end once that has `most` bytes; with -1, never.
    """
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(m_trim_threshold, most)
        ctypes.CDLL(None).mallopt(m_mmap_threshold, 2**30)
