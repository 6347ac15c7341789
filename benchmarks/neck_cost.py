"""Each neck's operations, parameters and time on one 1280x800 image, behind a ResNet-50."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from bft import BFT
from d2necks.engine.hardware import Hardware, keep_freed_memory
from d2necks.layers import Neck
from d2necks.modeling import FPN
from msba import MSBA

RESNET_50 = [256, 512, 1024, 2048]
NECKS: dict[str, tuple[Callable[[], Neck], int]] = {
    "FPN, P2-P5": (partial(FPN, RESNET_50), 2),
    "MSBA, P2-P5": (partial(MSBA, RESNET_50), 2),
    "FPN, P3-P7": (partial(FPN, RESNET_50[1:], first_level=3, extra_levels="conv"), 3),
    "BFT, P3-P7": (BFT, 3),
}
"""How to make each, and the level of its first input."""


def inputs(neck: Neck, first_level: int) -> tuple[dict[str, Tensor], Tensor]:
    maps = {
        str(level): torch.randn(1, channels, -(-800 // 2**level), 1280 // 2**level)
        for level, channels in enumerate(neck.in_channels, first_level)
    }
    return maps, torch.randn(1, 3, 800, 1280)


def gmacs(name: str) -> float:
    """In convolutions and matrix products, attention's included. The tensors have shapes and no values."""
    make, first_level = NECKS[name]
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        neck = make()
        neck(*inputs(neck, first_level))
    return counter.get_total_flops() / 2e9


def seconds(neck: Neck, first_level: int, hardware: Hardware) -> float:
    """Forward and backward: the median of 7, after 2 to warm up."""
    maps, image = inputs(neck, first_level)
    for module in neck.modules():
        if isinstance(gamma := getattr(module, "gamma", None), Tensor):
            gamma.data.fill_(0.5)
    device, layout = hardware.device, hardware.memory_format
    neck.to(device, memory_format=layout)  # type: ignore[call-overload]
    maps = {
        name: x.to(device, hardware.dtype, memory_format=layout).requires_grad_() for name, x in maps.items()
    }
    image, times = image.to(device, memory_format=layout), []
    for _ in range(9):
        start = time.perf_counter()
        with hardware.autocast():
            outputs = list(neck(maps, image).values())
        torch.autograd.backward(outputs, [x.detach() for x in outputs])
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return median(times[2:])


def main() -> None:
    keep_freed_memory()
    hardware = Hardware.choose()
    print(f"{hardware.describe_device()}; {hardware.describe_precision()}\n")
    print(
        "| Neck | G multiply-accumulates | M parameters | Seconds, forward and backward |\n|---|---|---|---|"
    )
    for name, (make, first_level) in NECKS.items():
        neck = make()
        parameters = sum(p.numel() for p in neck.parameters()) / 1e6
        print(
            f"| {name} | {gmacs(name):.1f} | {parameters:.1f} | {seconds(neck, first_level, hardware):.2f} |"
        )


if __name__ == "__main__":
    main()
