"""Starting weights: d2necks' own, MMDetection's, Detectron2's, or an ImageNet classifier's."""

from d2necks.engine.weights.conventions import Weights, adopt
from d2necks.engine.weights.loading import initialise, load_classifier, load_exactly
from d2necks.engine.weights.reading import is_timm_name, locate, own_weights, read_weights

__all__ = [
    "Weights",
    "adopt",
    "initialise",
    "is_timm_name",
    "load_classifier",
    "load_exactly",
    "locate",
    "own_weights",
    "read_weights",
]
