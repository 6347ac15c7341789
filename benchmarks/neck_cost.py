"""Each neck's operations, parameters and time on one 1280x800 image, behind a ResNet-50."""

from collections.abc import Callable
from functools import partial
from statistics import median

import torch
from race.steps import RESNET_50, Forward, placed, random_map, step
from race.turns import race
from runs import print_table
from torch.utils.flop_counter import FlopCounterMode

from bft import BFT
from d2necks.engine.hardware import Hardware, keep_freed_memory
from d2necks.layers import Neck
from d2necks.modeling import FPN
from msba import MSBA

NECKS: dict[str, tuple[Callable[[], Neck], int]] = {
    "FPN, P2-P5": (partial(FPN, RESNET_50), 2),
    "MSBA, P2-P5": (partial(MSBA, RESNET_50), 2),
    "FPN, P3-P7": (partial(FPN, RESNET_50[1:], first_level=3, extra_levels="conv"), 3),
    "BFT, P3-P7": (BFT, 3),
}
"""How to make each, and the level of its first input."""


def forward_of(neck: Neck, first_level: int, hardware: Hardware) -> Forward:
    maps = {str(i): random_map(width, i, hardware) for i, width in enumerate(neck.in_channels, first_level)}
    module, image = placed(neck, hardware), random_map(3, 0, hardware)
    return lambda: module(maps, image).values()


def main() -> None:
    keep_freed_memory()
    hardware, rows = Hardware.choose(), []
    for name, (make, first_level) in NECKS.items():
        # On shapes alone, attention is two matrix products, which the counter knows.
        with FlopCounterMode(display=False) as counter:
            forward_of(make(), first_level, Hardware(torch.device("meta"), torch.float32))()
        neck = make()
        work = partial(step, forward_of(neck, first_level, hardware), hardware)
        sizes = counter.get_total_flops() / 2e9, sum(p.numel() for p in neck.parameters()) / 1e6
        seconds = median(race({name: work}, 7, warm_up=2)[name])
        rows.append([name, *(f"{size:.1f}" for size in sizes), f"{seconds:.2f}"])
    print(f"{hardware.describe_device()}; {hardware.describe_precision()}\n")
    print_table(["Neck", "G multiply-accumulates", "M parameters", "Seconds, forward and backward"], rows)


if __name__ == "__main__":
    main()
