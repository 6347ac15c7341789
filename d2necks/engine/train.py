"""A whole run, as each rank does it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

import numpy as np
import torch
from detectron2.utils import comm

from d2necks.engine.evaluate import detect_all, score
from d2necks.engine.launch import Cluster, launch
from d2necks.engine.noise import silence_known_noise
from d2necks.engine.plan import Plan, plan_training
from d2necks.engine.plan_evaluation import plan_evaluation
from d2necks.engine.reporting import Reporter, describe
from d2necks.engine.saving import Saver
from d2necks.engine.setting_up import Rank, set_up
from d2necks.engine.stopping import StopRequest, on_stop_signals
from d2necks.errors import Stopped, UserError, some
from d2necks.evaluation.submission import write_submission


def run(
    config_file: str | None,
    overrides: list[str],
    cluster: Cluster | None = None,
    resume: bool = False,
    eval_only: bool = False,
    trust: Sequence[str] = (),
) -> None:
    """What `train_net.py` does. Nothing is written until the config, data and weights have been checked."""
    silence_known_noise()
    cluster = cluster or Cluster()
    if eval_only:
        launch(partial(_evaluate_only, plan_evaluation(config_file, overrides, cluster, trust)), cluster)
    else:
        launch(partial(_train, plan_training(config_file, overrides, cluster, resume, trust)), cluster)


def _train(plan: Plan) -> None:
    settings, schedule, steps = plan.train, plan.schedule, plan.steps
    rank, checkpoint = set_up(plan, training=True)
    start = checkpoint.steps_done if checkpoint else 0
    starts, evaluated = zip(*comm.all_gather((start, bool(plan.folder.scores_at(start)))), strict=True)
    if len(set(starts)) > 1:
        raise UserError(
            f"the machines see different checkpoints in {plan.folder.path}. Put it on a shared disk."
        )
    stepper = rank.stepper()
    if checkpoint and checkpoint.trainer:
        stepper.load_state_dict(checkpoint.trainer)
    del checkpoint
    batches, saver = rank.batches(range(start, steps)), Saver(plan, rank.model, stepper)
    save_period, eval_period = plan.period(settings.checkpoint_period), plan.period(settings.eval_period)
    stop = StopRequest(rank.hardware.device)

    with on_stop_signals(stop.note_signal), Reporter(plan, start, steps) as reporter:

        def evaluate(done: int) -> None:
            saver.save_if_best(done, _evaluate(rank, reporter, stop, last=done == steps))
            reporter.write()

        reporter.say(describe(plan, rank.hardware, rank.weights, training=True))
        if start == steps or (start and start % eval_period == 0 and not evaluated[0]):
            evaluate(start)
        for step in range(start, steps):
            batch = stop.next_batch(batches)
            if batch is None:
                _save_and_stop(saver, step, stop.error)
            reporter.storage.iter, done = step, step + 1
            saving, evaluating = (
                done % period == 0 or done == steps for period in (save_period, eval_period)
            )
            # So a resumed run samples its anchors and proposals as an unbroken one would.
            torch.manual_seed(
                np.random.SeedSequence([settings.seed, step, comm.get_rank()]).generate_state(1)[0]
            )
            lr = schedule.apply(stepper.optimizer, step)
            with _naming_the_step(plan, step):
                reporter.step(done, lr, stepper(batch))
                if saving or evaluating:
                    saver.check_finite()
            if saving:
                saver.save(done)
            if evaluating:
                evaluate(done)
            elif done % settings.log_period == 0:
                reporter.write()
        if stop.on_any_rank():
            raise Stopped(
                f"Stopped after the last step, and saved in {plan.folder.path}. Add --resume to evaluate."
            )
        reporter.say(f"Finished. The model is in {plan.folder.path}")


def _evaluate_only(plan: Plan) -> None:
    rank, checkpoint = set_up(plan, training=False)
    rank.speed_up()
    done = checkpoint.steps_done if checkpoint else 0
    comm.synchronize()
    with Reporter(plan, done, done) as reporter:
        reporter.say(describe(plan, rank.hardware, rank.weights, training=False))
        _evaluate(rank, reporter, StopRequest(rank.hardware.device), last=True)
        reporter.write()


def _evaluate(rank: Rank, reporter: Reporter, stop: StopRequest, last: bool) -> float | None:
    """On rank 0, the AP: of the masks, if the model has them."""
    plan, dataset = rank.plan, rank.plan.dataset
    try:
        found = detect_all(
            rank.model, dataset.val, plan.data.inference_mapper, rank.hardware, rank.workers, stop, rank.kept
        )
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"the GPU ran out of memory evaluating at data.test_size={plan.data.test_size}."
        ) from error
    if found and last and plan.train.submission:
        reporter.say(
            f"Wrote {some(write_submission(plan.folder.path, plan.train.submission, dataset, found))}"
        )
    if not (found and len(dataset.val.objects)):
        return None
    results = score(rank.model, dataset, found)
    reporter.evaluation(results, by_class=last)
    return results.get("segm", results["bbox"])["AP"]


@contextmanager
def _naming_the_step(plan: Plan, step: int) -> Iterator[None]:
    try:
        yield
    except FloatingPointError as error:
        raise UserError(
            f"training diverged at step {step + 1}, with learning rate {plan.schedule.lr(step):.3g}: "
            f"{str(error).rstrip('.')}. The images were {some(plan.order.files_of(step), 16)}. "
            "Lower optimizer.lr or set schedule.clip_norm, and add --resume."
        ) from error
    except ValueError as error:
        if "more than 1 value per channel" not in str(error):
            raise
        raise UserError(
            f"at step {step + 1} a batch norm saw a single value. Use larger images, or a larger batch."
        ) from error
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"the GPU ran out of memory at step {step + 1}. Raise train.accumulate, which keeps the "
            "batch size, or set train.activation_checkpointing=True, and add --resume."
        ) from error


def _save_and_stop(saver: Saver, done: int, error: UserError | None) -> NoReturn:
    if done:
        with _naming_the_step(saver.plan, done - 1):
            saver.check_finite()
        saver.save(done)
    comm.synchronize()
    saved = f"Stopped after step {done}, and saved in {saver.plan.folder.path}."
    if error:
        raise UserError(f"{error} {saved} Repair or remove the image, and add --resume.")
    raise Stopped(f"{saved} Add --resume to go on.")
