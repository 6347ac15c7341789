"""One training step: forward, backward and update, on every rank."""

import math
from contextlib import nullcontext
from typing import Any

import torch
from detectron2.utils import comm
from torch import nn, optim
from torch.nn.parallel import DistributedDataParallel

from d2necks.data.loader import Batch
from d2necks.engine.hardware import Hardware
from d2necks.errors import UserError
from d2necks.modeling.ranks import mean_across_ranks


class Stepper:
    """Takes this rank's share of a batch in `accumulate` parts.

    It raises `FloatingPointError`, on all ranks and before the update, if the step is not finite.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: optim.Optimizer,
        hardware: Hardware,
        accumulate: int = 1,
        clip_norm: float | None = None,
    ) -> None:
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if comm.get_world_size() > 1:
            on_cpu = hardware.device.type == "cpu"
            if on_cpu and any(isinstance(module, nn.SyncBatchNorm) for module in model.modules()):
                raise UserError("SyncBN needs GPUs. With several CPU processes, use 'BN' or 'GN'.")
            model = DistributedDataParallel(
                model, None if on_cpu else [hardware.device], broadcast_buffers=False
            )
        self.model = model
        self.optimizer = optimizer
        self.hardware = hardware
        self.accumulate = accumulate
        self.clip_norm = clip_norm
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)

    def __call__(self, batch: Batch) -> dict[str, float]:
        """The losses, averaged over the ranks, and the gradient's norm."""
        self.optimizer.zero_grad()
        size = len(batch) // self.accumulate
        parts = []
        for start in range(0, len(batch), size):
            waits = isinstance(self.model, DistributedDataParallel) and start + size < len(batch)
            with self.model.no_sync() if waits else nullcontext():  # type: ignore[operator]
                with self.hardware.autocast():
                    losses = self.model(batch[start : start + size])
                parts.append(torch.stack(list(losses.values())) / self.accumulate)
                self.scaler.scale(parts[-1].sum()).backward()

        means = mean_across_ranks(torch.stack(parts).detach().sum(0))
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None])
        metrics = dict(zip([*losses, "grad_norm"], torch.cat([means, norm[None]]).tolist(), strict=True))
        metrics["total_loss"] = sum(metrics[name] for name in losses)
        if not math.isfinite(metrics["grad_norm"]) and self.scaler.get_scale() > 1:
            del metrics["grad_norm"]  # This update is skipped, and the scale, the likely cause, is halved.
        if wrong := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise FloatingPointError(f"{wrong[0]} is {metrics[wrong[0]]}")

        if self.clip_norm and metrics.get("grad_norm", 0) > self.clip_norm:
            nn.utils.clip_grads_with_norm_(self.parameters, self.clip_norm, norm)
        if "grad_norm" in metrics:  # Left to skip its first update, fused SGD would keep an unset momentum.
            self.scaler.step(self.optimizer)
        self.scaler.update()
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """It may come from another device, with another kernel and memory layout."""
        saved = state["optimizer"]
        groups = [
            theirs | {"fused": own.get("fused")}
            for theirs, own in zip(saved["param_groups"], self.optimizer.param_groups, strict=True)
        ]
        self.optimizer.load_state_dict(saved | {"param_groups": groups})
        # A fused kernel reads each tensor in the order of its memory.
        for parameter, kept in self.optimizer.state.items():
            for name, value in kept.items():
                if isinstance(value, torch.Tensor) and value.ndim > 1 and value.shape == parameter.shape:
                    kept[name] = torch.empty_like(parameter).copy_(value)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
