"""A model card, in Markdown."""

import re
import shlex

from d2necks.engine.checkpoint import Checkpoint
from d2necks.engine.targets import outline
from d2necks.evaluation.cost import SIZE, measure

TITLE = "# A d2necks detector"
SUMMARY = ("AP", "AP50", "AP75", "APs", "APm", "APl")
TASKS = {"bbox": "Boxes", "segm": "Masks"}


def _text(written: object) -> str:
    """A user's words, so that Markdown only shows them."""
    return re.sub(r"[!#$&*:<>@\[-`|~]|(?<=www)\.", r"\\\g<0>", " ".join(str(written).split()))


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _block(*lines: str) -> str:
    return "\n".join(f"    {line}" for line in "\n".join(lines).splitlines())


def _accuracy(checkpoint: Checkpoint, tasks: list[str]) -> str:
    if not tasks:
        return "It was not measured at this step, or the run's folder was not beside the checkpoint."
    rows = [[TASKS[task], *(_figure(checkpoint, f"{task}/{name}") for name in SUMMARY)] for task in tasks]
    return "COCO's AP, as its run measured it on the data's val split.\n\n" + _table(["", *SUMMARY], rows)


def _figure(checkpoint: Checkpoint, key: str) -> str:
    return f"{checkpoint.scores[key]:.1f}" if key in checkpoint.scores else "-"


def model_card(checkpoint: Checkpoint, file_name: str) -> str:
    config, model = checkpoint.config, checkpoint.config["model"]
    parts = [
        model["backbone"]["bottom_up"],
        *model["backbone"]["necks"],
        model.get("head") or model["roi_heads"],
    ]
    cost = measure(outline(checkpoint.config))
    tasks = [task for task in TASKS if f"{task}/AP" in checkpoint.scores]
    classes = [
        [str(index), _text(name), str(key), *(_figure(checkpoint, f"{task}/AP-{name}") for task in tasks)]
        for index, (name, key) in enumerate(zip(checkpoint.class_names, checkpoint.category_ids, strict=True))
    ]
    costs = [
        [part, f"{gmacs:.1f}", f"{cost.parameters[part] / 1e6:.1f}"] for part, gmacs in cost.gmacs.items()
    ]
    command = checkpoint.command or ["--config-file", "config.yaml", "train.output_dir=NEW"]
    sections = [
        TITLE,
        f"{', '.join(_text(part['_target_'].rpartition('.')[2]) for part in parts)}.",
        f"Its weights are `{file_name}`.",
        _block("d2necks predict THIS_FOLDER photos --output found"),
        "It takes RGB images, resized to fit a short side of {} and a long side of {}.".format(
            *config["data"]["test_size"]
        ),
        "## Training",
        f"{checkpoint.steps_done} of {checkpoint.steps_planned} steps on {_text(config['data']['root'])}, "
        f"from {_text(config['train']['init_checkpoint']) or 'scratch'}. "
        f"The training labels' digest starts with {_text(checkpoint.data_digest[:12])}.",
        _block(shlex.join(["python", "train_net.py", *command])),
        "## Accuracy",
        _accuracy(checkpoint, tasks),
        "## Classes",
        _table(
            ["Index", "Name", "Id in the labels", *(f"AP, {TASKS[task].lower()}" for task in tasks)], classes
        ),
        "## Cost",
        f"For one {SIZE[1]}x{SIZE[0]} image, by `d2necks cost`.",
        _table(["Part", "G multiply-accumulates", "M parameters"], costs),
    ]
    return "\n\n".join(sections) + "\n"
