"""Which config, folder and checkpoint a command line means."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from d2necks.data.layout import LAYOUT_KEYS
from d2necks.engine.checkpoint import Checkpoint, latest_checkpoint
from d2necks.engine.config import DEFAULT_CONFIG, Config, config_name, find_config, load_config, resolve
from d2necks.engine.overrides import apply_overrides, parse_text
from d2necks.engine.run_folder import RunFolder
from d2necks.engine.targets import vet_targets
from d2necks.engine.tensor_files import read_tensors
from d2necks.engine.weights import locate
from d2necks.errors import UserError

OUTPUT = Path("output")


@dataclass(frozen=True)
class Sources:
    config: Config
    """With the overrides applied, and not yet resolved."""
    folder: RunFolder
    checkpoint: Path | None = None
    """To evaluate."""


def _from_file(
    config_file: str | None, overrides: dict[str, str], trust: Sequence[str]
) -> tuple[Config, RunFolder]:
    file = find_config(config_file or DEFAULT_CONFIG)
    config = load_config(file)
    if file.suffix != ".py":
        vet_targets(resolve(config), file, trust)
        _leave_classes_to_the_data(config)
    apply_overrides(config, overrides)
    chosen = resolve(config)["train"]["output_dir"]
    return config, RunFolder(Path(chosen).expanduser() if chosen else OUTPUT / config_name(file))


def _leave_classes_to_the_data(config: Config) -> None:
    """A run's config has the number that its own data had."""
    for head in (config["model"].get("head"), config["model"].get("roi_heads")):
        if isinstance(head, dict) and "num_classes" in head:
            head["num_classes"] = "${oc.select:data.num_classes,80}"
    config["data"]["num_classes"] = None


def _from_store(config: Config, source: Path, overrides: dict[str, str], trust: Sequence[str]) -> Config:
    config = resolve(config)
    vet_targets(config, source, trust)
    apply_overrides(config, overrides)
    return config


def _given_path(overrides: dict[str, str], key: str) -> Path | None:
    text = parse_text(overrides.get(key, ""))
    return Path(text).expanduser() if text else None


def for_training(
    config_file: str | None, overrides: dict[str, str], resume: bool, trust: Sequence[str]
) -> Sources:
    """A run that is resumed with no config file goes on with the one in its folder."""
    given = _given_path(overrides, "train.output_dir")
    if resume and not config_file and given and (folder := RunFolder(given)).config.is_file():
        config = _from_store(load_config(folder.config), folder.config, overrides, trust)
    else:
        config, folder = _from_file(config_file, overrides, trust)
        if (
            resume
            and not config_file
            and "data.root" not in overrides
            and not Path(resolve(config)["data"]["root"]).expanduser().exists()
        ):
            raise UserError(f"{folder.path} holds no run to resume. Check train.output_dir.")
    if folder.used and not resume:
        raise UserError(
            f"{folder.path} already holds a run. Add --resume to go on with it, "
            "or set another train.output_dir."
        )
    if latest_checkpoint(folder.path) is None and folder.config.exists():
        load_config(folder.config)  # It is about to be replaced, so it must be a run's.
    return Sources(config, folder)


def _trained(model: str | Path) -> tuple[Path, Checkpoint | None]:
    file = locate(str(model))
    content = read_tensors(file)
    return file, Checkpoint.of(content, file) if "format_version" in content else None


def for_evaluation(
    config_file: str | None, overrides: dict[str, str], trust: Sequence[str]
) -> tuple[Sources, Checkpoint | None]:
    """The weights are `train.init_checkpoint` if the command gives it, and otherwise the run's latest.

    With no config file, the model is the one that they were trained as. With one, they may be another
    library's: then there is no `Checkpoint`, and the config's `train.init_checkpoint` names them.
    """
    weights = parse_text(overrides.get("train.init_checkpoint", ""))
    given = _given_path(overrides, "train.output_dir")
    if not config_file and (model := weights or given):
        checkpoint, trained = _trained(model)
        if trained is None:
            raise UserError(f"{model} is not a d2necks checkpoint, so name its model with --config-file.")
        config = _from_store(trained.config, checkpoint, overrides, trust)
        folder = RunFolder(given or OUTPUT)
        if root := _given_path(overrides, "data.root"):
            # These may be about the folder that it was trained on.
            for key in LAYOUT_KEYS:
                if f"data.{key}" not in overrides and not (root / config["data"][key]).exists():
                    config["data"][key] = ""
    else:
        config, folder = _from_file(config_file, overrides, trust)
        in_config = resolve(config)["train"]["init_checkpoint"]
        model = (
            weights or latest_checkpoint(folder.path) or (in_config if Path(in_config).is_file() else None)
        )
        if model is None:
            raise UserError(
                f"there is nothing to evaluate: {folder.path} holds no checkpoint. "
                "Set train.output_dir to a run, or train.init_checkpoint to a checkpoint."
            )
        checkpoint, trained = _trained(model)
    if not given or folder.used:
        folder = folder.for_evaluation()
    return Sources(config, folder, checkpoint if trained else None), trained
