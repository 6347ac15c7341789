"""A neck's forward and backward pass on one 1280x800 image: its inputs, its memory, and what limits it."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

from d2necks.engine.hardware import Hardware
from race.turns import race

RESNET_50 = [256, 512, 1024, 2048]
Forward = Callable[[], Iterable[Tensor]]


def placed(module: nn.Module, hardware: Hardware) -> nn.Module:
    """With every stage acting."""
    for name, parameter in module.named_parameters():
        if name.endswith(("gamma", "offsets.bias")):
            parameter.data.uniform_(0.2, 0.8)
    return module.to(hardware.device, memory_format=hardware.memory_format)  # type: ignore[call-overload]


def random_map(channels: int, level: int, hardware: Hardware) -> Tensor:
    """Level 0 is the image, which is float32 and has no gradient."""
    x = torch.randn(1, channels, -(-800 // 2**level), 1280 // 2**level)
    x = x.to(hardware.device, hardware.dtype if level else None, memory_format=hardware.memory_format)
    return x.requires_grad_(level > 0)


def step(forward: Forward, hardware: Hardware) -> None:
    with hardware.autocast():
        outputs = list(forward())
    torch.autograd.backward(outputs, [x.detach() for x in outputs])
    if hardware.device.type == "cuda":
        torch.cuda.synchronize()


def peak_bytes(work: Callable[[], None], device: torch.device) -> int:
    """Of the tensors that it makes."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as profiler:
        work()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return int(torch.tensor([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).cumsum(0).max())


def convolutions(work: Callable[[], object], hardware: Hardware) -> str:
    """On a CPU: their share of the time, and their rate against the best of a large 3x3 convolution."""
    with FlopCounterMode(display=False) as counter:
        work()
    macs = sum(n for op, n in counter.get_flop_counts()["Global"].items() if "convolution" in str(op)) / 2
    with profile(activities=[ProfilerActivity.CPU], acc_events=True) as profiler:
        work()
    seconds = {event.key: event.self_cpu_time_total / 1e6 for event in profiler.key_averages()}
    own = sum(value for name, value in seconds.items() if "convolution" in name)
    conv, x = placed(nn.Conv2d(256, 256, 3, padding=1), hardware), random_map(256, 2, hardware)
    with torch.no_grad(), hardware.autocast():
        peak = x.numel() * 256 * 9 / min(race({"": partial(conv, x)}, 7)[""])
    share = own / sum(seconds.values())
    return f"{share:.0%} in convolutions, at {macs / own / 1e9:.0f} of a peak {peak / 1e9:.0f} GMAC/s"
