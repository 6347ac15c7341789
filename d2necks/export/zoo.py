"""A folder as Detectron2's model zoo has it: a `.pkl` named with its hash, the config, and a model card."""

import pickle
from pathlib import Path

import yaml

from d2necks.engine.checkpoint import Checkpoint
from d2necks.engine.tensor_files import DESCRIPTION, ZOO_FILES, zoo_name
from d2necks.errors import UserError, some
from d2necks.export.card import TITLE, model_card
from d2necks.export.trained import described, tensors
from d2necks.output import replacing_folder

CARD, CONFIG = "README.md", "config.yaml"


def check_zoo_folder(folder: Path) -> None:
    """It may be new, empty, or an earlier export and nothing else."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, and --format zoo writes a folder. Choose another --output.")
    present = set(folder.glob("[!.]*"))
    earlier = folder / CARD in present and (folder / CARD).read_bytes().startswith(TITLE.encode())
    if others := present - (
        {folder / CARD, folder / CONFIG, *filter(Path.is_file, folder.glob(ZOO_FILES))} if earlier else set()
    ):
        raise UserError(
            f"{folder} holds other files ({some(sorted(f.name for f in others))}). Choose another --output."
        )


def write_zoo(checkpoint: Checkpoint, folder: Path) -> Path:
    arrays = {name: tensor.numpy() for name, tensor in tensors(checkpoint).items()}
    content = pickle.dumps(
        {"model": arrays, "__author__": "d2necks", DESCRIPTION: described(checkpoint)}, protocol=4
    )
    name = zoo_name(content)
    files = {
        name: content,
        CONFIG: yaml.safe_dump(checkpoint.config, encoding="utf-8", allow_unicode=True, sort_keys=False),
        CARD: model_card(checkpoint, name).encode(errors="backslashreplace"),
    }
    replacing_folder(folder, files)
    return folder / name
