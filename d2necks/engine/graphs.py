"""CUDA graphs. A fast GPU runs a small batch's kernels in less time than Python takes to launch them.

So the launches of a detector's dense parts are recorded for each input shape that recurs, and then replayed.
"""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from d2necks.engine.targets import is_own
from d2necks.layers import full_precision
from d2necks.modeling import Detector
from d2necks.modeling.adapter import all_modules

SIGHTS = 8
"""A shape is recorded when it comes for this time. That costs about as much as ten calls save."""
MOST_SHAPES = 32
_LAYERS = ("torch.nn.", "detectron2.layers.", "torchvision.ops.stochastic_depth.")
_LOCK = threading.RLock()
"""A recording has one set of tensors for all threads."""


def can_replay(part: nn.Module) -> bool:
    """Only our own code is known to launch the same kernels for all inputs of one shape.

    Ranks record at different steps, so a part must not wait for the others, as SyncBN does.
    """
    modules = all_modules(part)
    names = {f"{type(module).__module__}.{type(module).__name__}" for module in modules}
    known = all(is_own(name) or name.startswith(_LAYERS) for name in names)
    return known and not any(isinstance(module, nn.SyncBatchNorm) for module in modules)


def replay_as_graphs(model: Detector) -> None:
    """For a model that stays on its GPU. In training, forward and backward passes must alternate."""
    if model.device.type == "cuda":
        for part in filter(can_replay, model.dense_parts):
            part.forward = Replayer(part)


class Replayer:
    """Takes the place of a module's `forward`. Its recordings share their working memory."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.forward = module, module.forward
        self.parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self.sights: Counter[Hashable] = Counter()
        self.recordings: dict[Hashable, _Recording] = {}
        self.recording_now = False

    def __call__(self, *args: Any) -> Any:
        inputs, layout = tree_flatten(args)
        device = inputs[0].device
        with _LOCK, torch.cuda.device(device):
            if self.recording_now or torch.cuda.current_stream() != torch.cuda.default_stream():
                return self.forward(*args)
            modes = self.module.training, torch.is_grad_enabled(), torch.is_inference_mode_enabled()
            precision = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")
            key = *modes, precision, *((x.shape, x.dtype, x.requires_grad) for x in inputs)
            self.sights[key] += 1
            if self.sights[key] == SIGHTS and self._has_room():
                self.recordings[key] = self._record(inputs, layout)
            if key not in self.recordings:
                return self.forward(*args)
            return self.recordings[key](inputs, list(self.parameters.values()))

    def _has_room(self) -> bool:
        """A recording holds about as much memory as the process has needed so far."""
        free, _ = torch.cuda.mem_get_info()
        return len(self.recordings) < MOST_SHAPES and free > 2 * torch.cuda.max_memory_reserved()

    def _record(self, inputs: list[Tensor], layout: Any) -> "_Recording":
        def run(inputs: list[Tensor], parameters: list[Tensor], rehearsal: bool) -> Any:
            state = dict(zip(self.parameters, parameters, strict=True))
            if rehearsal:  # Batch norms must not count it.
                state |= {name: buffer.clone() for name, buffer in self.module.named_buffers()}
            return torch.func.functional_call(self.module, state, tree_unflatten(inputs, layout))

        self.recording_now = True
        try:
            first = next(iter(self.recordings.values()), None)
            return _Recording(run, inputs, list(self.parameters.values()), first)
        finally:
            self.recording_now = False


def _aliases(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The same memory, with no history, no hooks, and no copy in autocast's cache."""
    return [x.detach().requires_grad_(x.requires_grad) for x in tensors]


class _Recording:
    """The graphs for one shape, and the tensors that they read and write.

    torch's `make_graphed_callables` would give its own tensors away as gradients, which breaks accumulation.
    """

    def __init__(
        self,
        run: Callable[[list[Tensor], list[Tensor], bool], Any],
        inputs: list[Tensor],
        parameters: list[Tensor],
        beside: "_Recording | None",
    ) -> None:
        self.inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        self.stream: torch.cuda.Stream = beside.stream if beside else torch.cuda.Stream()
        self.pool: Any = beside.pool if beside else torch.cuda.graph_pool_handle()

        # Libraries set themselves up for a stream when they first meet it, which must not be recorded.
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), torch.random.fork_rng([inputs[0].device]):
            sources = _aliases(self.inputs), _aliases(parameters)
            outputs, _ = tree_flatten(run(*sources, True))
            self._differentiate(outputs, sources, [torch.zeros_like(y) for y in outputs])
        del outputs

        record = partial(
            torch.cuda.graph, pool=self.pool, stream=self.stream, capture_error_mode="thread_local"
        )
        sources = _aliases(self.inputs), _aliases(parameters)
        with record(self.forward):
            outputs, self.layout = tree_flatten(run(*sources, False))
        if torch.is_grad_enabled():
            self.output_gradients = [torch.zeros_like(y) for y in outputs]
            with record(self.backward):
                self.gradients = self._differentiate(outputs, sources, self.output_gradients)
        self.outputs = [y.detach() for y in outputs]

    @staticmethod
    def _differentiate(
        outputs: list[Tensor], sources: tuple[list[Tensor], list[Tensor]], gradients: list[Tensor]
    ) -> list[Tensor]:
        if not torch.is_grad_enabled():
            return []
        wanted = [x for group in sources for x in group if x.requires_grad]
        with full_precision(outputs[0]):
            return list(torch.autograd.grad(outputs, wanted, gradients, materialize_grads=True))

    def __call__(self, inputs: list[Tensor], parameters: list[Tensor]) -> Any:
        outputs = _Replay.apply(self, *inputs, *parameters) if torch.is_grad_enabled() else self.play(inputs)
        return tree_unflatten(outputs, self.layout)

    @torch.no_grad()
    def play(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        for own, given in zip(self.inputs, inputs, strict=False):
            own.copy_(given)
        self.forward.replay()
        return tuple(y.clone() for y in self.outputs)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: _Recording, *sources: Tensor) -> tuple[Tensor, ...]:
        ctx.recording = recording
        return recording.play(sources)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        recording = ctx.recording
        for own, given in zip(recording.output_gradients, gradients, strict=True):
            own.copy_(given)
        recording.backward.replay()
        copies = iter(torch._foreach_mul(recording.gradients, 1))
        return tuple(next(copies) if needed else None for needed in ctx.needs_input_grad)
