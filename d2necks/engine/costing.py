"""From a config's name to its model's cost."""

from pathlib import Path

from d2necks.engine.checkpoint import Checkpoint
from d2necks.engine.config import SHIPPED, Config, find_config, load_config, resolve
from d2necks.engine.overrides import apply_overrides, split_overrides
from d2necks.engine.run_folder import RunFolder
from d2necks.engine.settings import DataSettings
from d2necks.engine.targets import first_run, outline, vet_targets
from d2necks.evaluation.cost import Cost, measure

COCO_CLASSES = 80


def cost_of(config: Config) -> Cost:
    """Of a resolved config's model."""
    model = outline(config)
    with first_run():
        return measure(model)


def config_cost(name: str, overrides: list[str]) -> tuple[Cost, int]:
    """With the number of classes: the config's, or its data's, or else COCO's."""
    path, pairs = Path(name).expanduser(), split_overrides(overrides)
    file = find_config(RunFolder(path).config if path.is_dir() else name)
    weights = file.suffix in (".pth", ".pkl", ".safetensors", ".onnx")
    config = Checkpoint.read(file).config if weights else load_config(file)
    if file.suffix != ".py":
        vet_targets(resolve(config)["model"], file)
    apply_overrides(config, pairs)
    data = resolve(config)["data"]
    # A shipped config's own data is COCO, which need not be read.
    has_data = "data.root" in pairs or (
        data["root"] and not file.is_relative_to(SHIPPED) and Path(data["root"]).expanduser().is_dir()
    )
    classes = data["num_classes"] or COCO_CLASSES
    if has_data and not data["num_classes"]:
        classes = len(DataSettings(**data).load().classes)
    config["data"]["num_classes"] = classes
    return cost_of(resolve(config)), classes
