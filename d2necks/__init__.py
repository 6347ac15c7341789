"""The MSBA and BFT necks for Detectron2. Importing the package loads neither torch nor Detectron2."""

import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from d2necks.errors import HOW_TO_GET

if TYPE_CHECKING:
    from d2necks.engine.predictor import Predictor

__all__ = ["Predictor"]

# fvcore and Detectron2 cause it as they are imported, too early for `engine.noise`.
warnings.filterwarnings("ignore", "`torch.jit.script` is", FutureWarning)


def __getattr__(name: str) -> Any:
    if name == "Predictor":
        if find_spec("detectron2") is None:
            raise ModuleNotFoundError(HOW_TO_GET["detectron2"], name="detectron2")
        from d2necks.engine.predictor import Predictor

        return Predictor
    if name == "model_zoo":
        return import_module("d2necks.model_zoo")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
