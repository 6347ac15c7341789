"""Reading a LazyConfig into plain dicts, lists and scalars, which YAML and checkpoints can hold."""

import traceback
from collections.abc import Iterator
from dataclasses import asdict, fields
from importlib import resources
from pathlib import Path
from typing import Any

from detectron2.config import LazyConfig
from detectron2.utils.file_io import PathManager
from detectron2.utils.registry import _convert_target_to_string
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from d2necks.data.files import read_text
from d2necks.engine.settings import SECTIONS
from d2necks.errors import UserError, nearest

Config = dict[str, Any]

DEFAULT_CONFIG = "MSBA/faster_rcnn_R_50_1x.py"
SHIPPED = Path(str(resources.files("d2necks.configs"))).resolve()


def shipped_configs() -> list[str]:
    files = [*SHIPPED.glob("*/*.py"), SHIPPED / "demo.py"]
    return sorted(file.relative_to(SHIPPED).as_posix() for file in files if file.parent.name != "common")


def find_config(name: str | Path) -> Path:
    """A file, or else the shipped config of that name."""
    for file in (Path(name).expanduser(), SHIPPED / str(name).removeprefix("configs/")):
        if file.is_file():
            return file.resolve()
    hint = nearest(str(name).removeprefix("configs/"), shipped_configs())
    raise UserError(f"there is no config file {name}.{hint}")


def config_name(file: Path) -> str:
    return (
        (file.relative_to(SHIPPED) if file.is_relative_to(SHIPPED) else Path(file.name))
        .with_suffix("")
        .as_posix()
    )


def load_config(file: Path) -> Config:
    """With each `_target_` as a name, and interpolations not yet resolved."""
    # Otherwise iopath's telemetry prints a traceback the first time that a file is opened.
    PathManager.set_logging(False)
    try:
        # LazyConfig would run code that a YAML file names.
        loaded = LazyConfig.load(str(file)) if file.suffix == ".py" else OmegaConf.create(read_text(file))
    except UserError:
        raise
    except Exception as error:  # A config is a program.
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        where = f"{file}, line {lines[-1]}" if lines else file
        cause = error.__cause__ or error
        raise UserError(f"cannot load {where}: {type(cause).__name__}: {cause}") from error
    config = _plain(OmegaConf.to_container(loaded), "")
    sections = ["model", "optimizer", *SECTIONS]
    for section in sections:
        if not isinstance(config, dict) or not isinstance(config.get(section), dict):
            raise UserError(f"{file} is not a d2necks config: it has no {section!r}.")
    interpolations = " ".join(
        value for _, value in leaves(config) if isinstance(value, str) and "${" in value
    )
    for name in config:
        if name not in sections and str(name) not in interpolations:
            raise UserError(f"{file} defines {name!r}, which nothing reads. Remove it, or name it '_{name}'.")
    return config


def _plain(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, f"{key}.{index}") for index, item in enumerate(value)]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Path):
        return str(value)
    if key.endswith("._target_") and "<" not in getattr(value, "__qualname__", "<"):
        return _convert_target_to_string(value)
    raise UserError(
        f"{key[1:]} is {value!r}, which a checkpoint cannot store. Use LazyCall on something importable."
    )


def resolve(config: Config) -> Config:
    """Fill in the interpolations and the defaults, and check the settings' keys, types and ranges."""
    section = ""
    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(config), resolve=True)
        for name, settings in SECTIONS.items():
            section = f"{name}."
            known = [section + field.name for field in fields(settings)]
            for key in resolved[name]:
                if section + key not in known:
                    raise UserError(f"unknown key {section + key!r}.{nearest(section + key, known)}")
            checked: Any = OmegaConf.to_object(
                OmegaConf.merge(OmegaConf.structured(settings), resolved[name])
            )
            resolved[name] = asdict(checked)
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        if cause.startswith("UserError raised while resolving"):
            raise UserError(cause.partition(": ")[2]) from error
        raise UserError(f"{section}{error.full_key or ''}: {cause}.") from error
    return resolved


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every scalar, with its dotted key."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{key}.{name}" if key else str(name))
    else:
        yield key, value


def refuse_interpolations(stored: Any, source: object) -> None:
    """A config is stored resolved. One that is not could make new targets after it has been vetted."""
    for key, value in leaves(stored):
        if isinstance(value, str) and "${" in value:
            raise UserError(f"{source} has an interpolation in {key}, which a stored config never has.")


def differences(old: Config, new: Config) -> dict[str, str]:
    """For each key that differs, a phrase that says how."""
    before, after = dict(leaves(old)), dict(leaves(new))
    pairs = {key: (before.get(key, "unset"), after.get(key, "unset")) for key in before | after}
    return {key: f"{key} was {was} and is now {now}" for key, (was, now) in pairs.items() if was != now}
