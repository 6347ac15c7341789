"""One config, with each neck in turn."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace

from detectron2.utils.registry import _convert_target_to_string
from omegaconf import OmegaConf

from d2necks.configs.common import necks  # type: ignore[import-not-found]
from d2necks.engine import fitting
from d2necks.engine.config import Config, resolve
from d2necks.engine.overrides import apply_overrides, lookup, split_overrides
from d2necks.engine.plan import Plan
from d2necks.engine.weights import adopt, read_weights
from d2necks.errors import UserError, nearest
from d2necks.evaluation.comparison import BASELINE

OWN = "own"
"""The config's model as it is written."""
_FOR_ONE_NECK = ("model.", "optimizer.", "schedule.")
"""The rest must be the same for all, or their runs would not be pairs."""


def neck_names(listed: str) -> list[str]:
    """FPN comes first, whether or not it is listed."""
    names = [name.strip() for name in listed.split(",")]
    for name in names:
        if name != OWN:
            necks.changes_for(name)
        if names.count(name) > 1:
            raise UserError(f"--necks names {name} twice. To train it more often, raise --seeds.")
    if names == [BASELINE]:
        raise UserError(f"--necks names nothing to compare {BASELINE} with. Add a neck, as in fpn,msba,bft.")
    return [BASELINE, *(name for name in names if name != BASELINE)]


def split_by_neck(overrides: Sequence[str], names: list[str]) -> tuple[list[str], dict[str, dict[str, str]]]:
    """Those for every neck, and for each neck those that are written `neck:key=value`."""
    shared = []
    own: dict[str, dict[str, str]] = {name: {} for name in names}
    for override in overrides:
        if ":" not in override.partition("=")[0]:
            shared.append(override)
            continue
        name, _, rest = override.partition(":")
        if name not in own:
            raise UserError(f"{override!r} is for {name!r}, which is not in --necks.{nearest(name, names)}")
        if not rest.removeprefix("+").startswith(_FOR_ONE_NECK):
            raise UserError(
                f"{override!r} would keep the runs from being pairs. One neck may have keys of its own only "
                f"under model, optimizer and schedule; remove '{name}:' to set it for all."
            )
        own[name] |= split_overrides([rest])
    return shared, own


def with_neck(config: Config, name: str, overrides: dict[str, str]) -> Config:
    """A resolved config -> a copy that has this neck."""
    model = OmegaConf.create(config["model"], flags={"allow_objects": True})
    if name != OWN:
        if "necks" not in config["model"].get("backbone", {}):
            raise UserError("the config has no model.backbone.necks to change. Use a d2necks NeckBackbone.")
        necks.use_neck(model, name)
    plain = json.loads(
        json.dumps(OmegaConf.to_container(model, resolve=True), default=_convert_target_to_string)
    )
    # Parts draw their first weights in the order of their keys. With the necks last, and the part that FPN
    # has first within each, one seed starts everything that two necks share from the same weights.
    plain["backbone"] = plain.pop("backbone")
    changed = resolve(config | {"model": plain})
    apply_overrides(changed, overrides)
    return resolve(changed)


def plan_with_neck(base: Plan, name: str, own: dict[str, str], shared: Collection[str]) -> Plan:
    """Fitted as training will fit it. Its `command` has the overrides that training must be given again."""
    config = fitting.fit(with_neck(base.config, name, own), base.dataset, base.folder)
    # Starting weights may change one of the model's keys, unless it is on the command line.
    found = {key: lookup(config, key) for key in [*shared, *own] if key.startswith("model.")}
    asked = {key: place[1] for key, place in found.items() if place and _holds(place[0], key)}
    if start := base.train.init_checkpoint:
        adopt(config, read_weights(start, base.train.init_style), asked)
    return replace(base, config=config, command=[f"{key}={value}" for key, value in asked.items()])


def _holds(node: object, key: str) -> bool:
    """A default that is only in effect is not in the config."""
    return not isinstance(node, dict) or key.rpartition(".")[2] in node
