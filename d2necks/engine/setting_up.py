"""What each rank builds from the plan: the model with its weights, and the training batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from detectron2.data.transforms import Augmentation, Transform
from detectron2.evaluation import inference_context
from detectron2.utils import comm

from d2necks.data.kept import KEPT_BYTES, Kept
from d2necks.data.loader import Batch, train_batches
from d2necks.data.mapper import TrainingMapper
from d2necks.engine.checkpoint import Checkpoint
from d2necks.engine.graphs import replay_as_graphs
from d2necks.engine.hardware import Hardware, keep_freed_memory
from d2necks.engine.noise import silence_known_noise
from d2necks.engine.plan import Plan
from d2necks.engine.schedule import build_optimizer
from d2necks.engine.step import Stepper
from d2necks.engine.targets import build, first_run
from d2necks.engine.weights import initialise, load_exactly, read_weights
from d2necks.errors import UserError
from d2necks.modeling import Detector
from d2necks.modeling.recompute import recompute_activations


@dataclass(frozen=True)
class Rank:
    plan: Plan
    hardware: Hardware
    model: Detector
    weights: str
    """A line that says where they came from."""

    @property
    def workers(self) -> int:
        given = self.plan.data.workers
        return self.hardware.loader_workers(self.plan.cluster.local_ranks) if given is None else given

    @cached_property
    def kept(self) -> Kept:
        """Workers keep nothing: each would need its own copy of every image."""
        return Kept(0 if self.workers else KEPT_BYTES / self.plan.cluster.local_ranks)

    def speed_up(self) -> None:
        """By default only a lone rank uses CUDA graphs. They hold the memory that checkpointing saves."""
        settings = self.plan.train
        wanted = comm.get_world_size() == 1 if settings.cuda_graphs is None else settings.cuda_graphs
        if wanted and not settings.activation_checkpointing:
            replay_as_graphs(self.model)

    def stepper(self) -> Stepper:
        """Call it once: it readies the model for training."""
        plan, model = self.plan, self.model
        self.speed_up()
        if plan.train.activation_checkpointing:
            recompute_activations(model.backbone)
        optimizer = build_optimizer(plan.config, model)
        return Stepper(
            model, optimizer, self.hardware, plan.train.accumulate, plan.schedule.settings.clip_norm
        )

    def batches(self, steps: range) -> Iterator[Batch]:
        plan = self.plan
        augmentations = build(plan.data.augmentations, "data.augmentations")
        if wrong := [item for item in augmentations if not isinstance(item, Augmentation | Transform)]:
            raise UserError(f"data.augmentations holds {wrong[0]!r}, which is not a Detectron2 Augmentation.")
        mapper = TrainingMapper(augmentations, plan.data.min_visible, plan.semantic_maps, self.kept)
        try:
            TrainingMapper(augmentations)(plan.dataset.train[0])
        except UserError:
            pass  # A damaged image is named when its turn comes, once there is a run to save.
        except (TypeError, ValueError, AttributeError, AssertionError) as error:
            raise UserError(f"data.augmentations cannot run: {type(error).__name__}: {error}") from error
        share = plan.train.batch_size // comm.get_world_size()
        shard = slice(share * comm.get_rank(), share * (comm.get_rank() + 1))
        return train_batches(plan.order, mapper, steps, shard, self.workers)


def set_up(plan: Plan, training: bool) -> tuple[Rank, Checkpoint | None]:
    silence_known_noise()
    keep_freed_memory()
    hardware = Hardware.choose(plan.train.precision)
    torch.manual_seed(plan.train.seed)
    model = build(plan.config["model"], "model")
    checkpoint = Checkpoint.read(plan.checkpoint) if plan.checkpoint else None
    if checkpoint:
        load_exactly(model, checkpoint.model, plan.checkpoint)
        weights = f"{plan.checkpoint}: the whole model, after step {checkpoint.steps_done}"
    elif not plan.train.init_checkpoint:
        weights = "none: training from scratch"
    else:
        start = read_weights(plan.train.init_checkpoint, plan.train.init_style)
        weights = initialise(model, start, plan.dataset.classes, to_evaluate=not training)
    with first_run(), inference_context(model), torch.no_grad():
        model([{"image": torch.zeros(3, 64, 64)}])
    return Rank(plan, hardware, hardware.place(model), weights), checkpoint
