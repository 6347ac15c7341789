"""The MSBA and BFT necks for Detectron2. Importing the package loads neither torch nor Detectron2."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from d2necks.engine.predictor import Predictor

__all__ = ["Predictor"]


def __getattr__(name: str) -> Any:
    if name == "Predictor":
        from d2necks.engine.predictor import Predictor

        return Predictor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
