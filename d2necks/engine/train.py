"""A whole run, as each rank does it."""

from collections.abc import Iterator
from functools import partial
from typing import NoReturn

import numpy as np
import torch
from detectron2.data.transforms import Augmentation, Transform
from detectron2.evaluation import inference_context
from detectron2.utils import comm

from d2necks.data.loader import Batch, train_batches
from d2necks.data.mapper import TrainingMapper
from d2necks.engine.checkpoint import Checkpoint
from d2necks.engine.evaluate import detect_all, score
from d2necks.engine.hardware import Hardware, keep_freed_memory
from d2necks.engine.launch import Cluster, launch
from d2necks.engine.noise import silence_known_noise
from d2necks.engine.plan import Plan, plan_evaluation, plan_training
from d2necks.engine.reporting import Reporter, describe
from d2necks.engine.schedule import build_optimizer
from d2necks.engine.step import Stepper
from d2necks.engine.stopping import StopRequest, on_stop_signals
from d2necks.engine.targets import build
from d2necks.engine.weights import initialise, load_exactly, read_weights
from d2necks.errors import Stopped, UserError, some
from d2necks.evaluation.submission import write_submission
from d2necks.modeling import Detector
from d2necks.modeling.recompute import recompute_activations


def run(
    config_file: str | None,
    overrides: list[str],
    cluster: Cluster | None = None,
    resume: bool = False,
    eval_only: bool = False,
) -> None:
    """What `train_net.py` does. Nothing is written until the config, data and weights have been checked."""
    silence_known_noise()
    cluster = cluster or Cluster()
    if eval_only:
        launch(partial(_evaluate_only, plan_evaluation(config_file, overrides, cluster)), cluster)
    else:
        launch(partial(_train, plan_training(config_file, overrides, cluster, resume)), cluster)


def _train(plan: Plan) -> None:
    settings, schedule, steps = plan.train, plan.schedule, plan.steps
    hardware, model, checkpoint, weights = _set_up(plan, training=True)
    if settings.activation_checkpointing:
        recompute_activations(model.backbone)
    optimizer = build_optimizer(plan.config, model)
    start = checkpoint.steps_done if checkpoint else 0
    if len(set(comm.all_gather(start))) > 1:
        raise UserError(
            f"the machines see different checkpoints in {plan.folder.path}. Put it on a shared disk."
        )
    stepper = Stepper(model, optimizer, hardware, settings.accumulate, schedule.settings.clip_norm)
    if checkpoint and checkpoint.trainer:
        stepper.load_state_dict(checkpoint.trainer)
    del checkpoint
    batches = _batches(plan, range(start, steps), hardware)
    save_period, eval_period = plan.period(settings.checkpoint_period), plan.period(settings.eval_period)
    stop = StopRequest(hardware.device)

    with on_stop_signals(stop.note_signal), Reporter(plan, start, steps) as reporter:
        reporter.say(describe(plan, hardware, weights, training=True))
        for step in range(start, steps):
            batch = stop.next_batch(batches)
            if batch is None:
                _save_and_stop(plan, model, stepper, step, stop.error)
            reporter.storage.iter, done = step, step + 1
            # So a resumed run samples its anchors and proposals as an unbroken one would.
            seeds = np.random.SeedSequence([settings.seed, step, comm.get_rank()])
            torch.manual_seed(seeds.generate_state(1)[0])
            lr = schedule.apply(optimizer, step)
            reporter.step(done, lr, _step(stepper, batch, done, lr))

            if done % save_period == 0 or done == steps:
                _save(plan, model, stepper, done)
            evaluating = done % eval_period == 0 and done < steps
            if evaluating:
                _evaluate(plan, model, hardware, reporter, last=False)
            if (evaluating or done % settings.log_period == 0) and done < steps:
                reporter.write()
        _evaluate(plan, model, hardware, reporter, last=True)
        reporter.write()
        reporter.say(f"Finished. The model is in {plan.folder.path}")


def _evaluate_only(plan: Plan) -> None:
    hardware, model, checkpoint, weights = _set_up(plan, training=False)
    done = checkpoint.steps_done if checkpoint else 0
    comm.synchronize()
    with Reporter(plan, done, done) as reporter:
        reporter.say(describe(plan, hardware, weights, training=False))
        _evaluate(plan, model, hardware, reporter, last=True)
        reporter.write()


def _set_up(plan: Plan, training: bool) -> tuple[Hardware, Detector, Checkpoint | None, str]:
    """The model with its weights, and a line that says where they came from."""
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
    _try_out(model)
    return hardware, hardware.place(model), checkpoint, weights


def _try_out(model: Detector) -> None:
    """Parts that were each built without complaint may still not fit together."""
    try:
        with inference_context(model), torch.no_grad():
            model([{"image": torch.zeros(3, 64, 64)}])
    except (RuntimeError, ValueError, KeyError, AssertionError, TypeError) as error:
        raise UserError(f"the config's model cannot run: {type(error).__name__}: {error}") from error


def _workers(plan: Plan, hardware: Hardware) -> int:
    return (
        hardware.loader_workers(plan.cluster.local_ranks) if plan.data.workers is None else plan.data.workers
    )


def _batches(plan: Plan, steps: range, hardware: Hardware) -> Iterator[Batch]:
    share = plan.train.batch_size // comm.get_world_size()
    augmentations = build(plan.data.augmentations, "data.augmentations")
    if wrong := [item for item in augmentations if not isinstance(item, Augmentation | Transform)]:
        raise UserError(f"data.augmentations holds {wrong[0]!r}, which is not a Detectron2 Augmentation.")
    return train_batches(
        plan.dataset.train,
        TrainingMapper(augmentations, plan.data.min_visible, plan.semantic_maps),
        plan.train.batch_size,
        steps,
        plan.train.seed,
        slice(share * comm.get_rank(), share * (comm.get_rank() + 1)),
        _workers(plan, hardware),
    )


def _step(stepper: Stepper, batch: Batch, number: int, lr: float) -> dict[str, float]:
    try:
        return stepper(batch)
    except FloatingPointError as error:
        raise UserError(
            f"training diverged at step {number}, with learning rate {lr:.3g}: {str(error).rstrip('.')}. "
            f"The images were {some((x['file_name'] for x in batch), 8)}. "
            "Lower optimizer.lr or set schedule.clip_norm, and add --resume."
        ) from error
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"the GPU ran out of memory at step {number}. "
            "Raise train.accumulate, which keeps the batch size, and add --resume."
        ) from error


def _save(plan: Plan, model: Detector, stepper: Stepper, done: int) -> None:
    if comm.is_main_process():
        dataset = plan.dataset
        checkpoint = Checkpoint(
            model={name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()},
            config=plan.config,
            class_names=dataset.classes,
            category_ids=dataset.category_ids,
            steps_done=done,
            steps_planned=plan.steps,
            data_digest=dataset.digest(),
            trainer={} if done == plan.steps else stepper.state_dict(),
        )
        plan.folder.save(checkpoint, plan.train.keep_checkpoints)


def _save_and_stop(
    plan: Plan, model: Detector, stepper: Stepper, done: int, error: UserError | None
) -> NoReturn:
    if done:
        _save(plan, model, stepper, done)
    comm.synchronize()
    saved = f"Stopped after step {done}, and saved in {plan.folder.path}."
    if error:
        raise UserError(f"{error} {saved} Repair or remove the image, and add --resume.")
    raise Stopped(f"{saved} Add --resume to go on.")


def _evaluate(plan: Plan, model: Detector, hardware: Hardware, reporter: Reporter, last: bool) -> None:
    dataset, name = plan.dataset, plan.train.submission
    try:
        found = detect_all(model, dataset.val, plan.data.inference_mapper, hardware, _workers(plan, hardware))
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"the GPU ran out of memory evaluating at data.test_size={plan.data.test_size}."
        ) from error
    if found and last and name:
        reporter.say(f"Wrote {some(write_submission(plan.folder.path, name, dataset, found))}")
    if found and len(dataset.val.objects):
        reporter.evaluation(score(model, dataset, found), by_class=last)
