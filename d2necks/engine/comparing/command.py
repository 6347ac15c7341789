"""What `d2necks compare` does. Nothing is written until every neck has been tried."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from d2necks.engine.comparing import training
from d2necks.engine.comparing.measuring import results_of
from d2necks.engine.comparing.progress import Progress, say
from d2necks.engine.comparing.runs import Run, Shelf
from d2necks.engine.comparing.trial import try_out
from d2necks.engine.comparing.variants import neck_names, plan_with_neck, split_by_neck
from d2necks.engine.config import config_name, differences, find_config
from d2necks.engine.costing import cost_of
from d2necks.engine.launch import Cluster
from d2necks.engine.noise import silence_known_noise
from d2necks.engine.overrides import split_overrides
from d2necks.engine.plan import Plan, plan_training
from d2necks.engine.sources import for_training
from d2necks.errors import UserError, some
from d2necks.evaluation.comparison import BASELINE, Comparison
from d2necks.evaluation.pages.comparison_page import comparison_page
from d2necks.evaluation.tables import as_latex, as_markdown, as_text
from d2necks.output import replacing


def compare(
    config_file: str,
    necks: str,
    seeds: int,
    overrides: Sequence[str],
    num_gpus: int = 1,
    jobs: int = 1,
    dry_run: bool = False,
    trust: Sequence[str] = (),
) -> None:
    silence_known_noise()
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise UserError("compare starts its own processes. Run it without torchrun, and give it --num-gpus.")
    names = neck_names(necks)
    shared, own = split_by_neck(overrides, names)
    asked = split_overrides(shared)
    folder = for_training(config_file, asked, True, trust).folder.path
    base = plan_training(
        config_file, [*shared, f"train.output_dir='{folder / 'runs'}'"], Cluster(num_gpus), False, trust
    )
    if base.dataset.val.objects["crowd"].all():
        raise UserError(f"the val split of {base.data.root} has no labels, so there is no AP to compare.")

    plans, costs = {}, {}
    for name in names:
        with _naming(name):
            plans[name] = plan_with_neck(base, name, own[name], asked)
            costs[name] = cost_of(plans[name].config)
    numbers = [base.train.seed + index for index in range(seeds)]
    shelf = Shelf(folder / "runs", base)
    runs = {name: shelf.runs(name, plan, numbers) for name, plan in plans.items()}
    setting = _setting(config_file, base, plans)
    rows = {**setting, "seeds": some(numbers, 10), "output": str(folder)}
    for name, text in [*rows.items(), *(("note", note) for note in base.notes)]:
        say(f"{name:<14} {text}")

    # Seed by seed, so that what is finished at any time can be compared.
    by_seed = [run for row in zip(*runs.values(), strict=True) for run in row]
    _train(by_seed, plans, jobs, dry_run)
    if dry_run:
        return
    say("\nMeasuring latency.")
    results, setting["latency"] = results_of(runs, costs, base, folder)
    flags = [f"--config-file={config_file}", f"--necks={','.join(names)}", f"--seeds={seeds}"]
    flags += [*([f"--num-gpus={num_gpus}"] if num_gpus > 1 else []), *(f"--trust={name}" for name in trust)]
    setting["command"] = shlex.join(["d2necks", "compare", *flags, *overrides])
    _write(Comparison(results, numbers, setting), folder)


@contextmanager
def _naming(neck: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"with the neck {neck}: {error}") from error


def _setting(config_file: str, base: Plan, plans: dict[str, Plan]) -> dict[str, str]:
    dataset, chains = base.dataset, []
    for name, plan in plans.items():
        changes = differences(plans[BASELINE].config, plan.config)
        beyond = [text for key, text in changes.items() if not key.startswith("model.backbone.")]
        chains.append(name + (f" ({'; '.join(beyond)})" if beyond else ""))
    val = "held-out" if dataset.held_out else "val"
    return {
        "config": config_name(find_config(config_file)),
        "data": f"{Path(base.data.root).expanduser().resolve().name} ({len(dataset.train)} train and "
        f"{len(dataset.val)} {val} images)",
        "classes": f"{len(dataset.classes)}: {some(dataset.classes, 10)}",
        "necks": ", ".join(chains),
        "schedule": f"{base.steps} steps of {base.train.batch_size} images, scored after the last",
    }


def _train(runs: list[Run], plans: dict[str, Plan], jobs: int, dry_run: bool) -> None:
    pending = [run for run in runs if not run.finished]
    reused = f"{len(runs) - len(pending)} of {len(runs)} runs are already finished"
    if not pending:
        say(f"{'time':<14} {reused}")
        return
    jobs, paces = min(jobs, len(pending)), {}
    for name in dict.fromkeys(run.neck for run in pending):
        with _naming(name):
            paces[name] = try_out(plans[name], jobs)
    torch.cuda.empty_cache()
    progress = Progress(pending, paces, jobs)
    work = f"{len(pending)} run(s), {jobs} at a time"
    say(f"{'time':<14} about {progress.time_left()} to train {work}; {reused}")
    if dry_run:
        return
    if jobs == 1:
        training.one_by_one(pending, progress.starting, progress.done)
    else:
        training.side_by_side(pending, progress.starting, progress.done, jobs)


def _write(comparison: Comparison, folder: Path) -> None:
    files = {
        "compare.json": json.dumps(comparison.as_json(), indent=1).encode() + b"\n",
        "compare.md": as_markdown(comparison).encode(),
        "compare.tex": as_latex(comparison).encode(),
        "compare.html": comparison_page(comparison),
    }
    for name, content in files.items():
        with replacing(folder / name) as stream:
            stream.write(content)
    say(f"\n{as_text(comparison)}\n\nWrote {some(files, 4)} in {folder}")
