"""MMDetection's matching of anchors or proposals to boxes by IoU."""

from detectron2.modeling.matcher import Matcher
from torch import Tensor


class RescueMatcher(Matcher):
    """Below `negative` is background, from `positive` up is a match, and between them is ignored.

    Every box also takes its best anchors, if their IoU reaches `rescue_floor`. Unlike in Detectron2, those
    anchors are then regressed to that box, even where they overlap another one more; the last box wins.
    """

    def __init__(self, negative: float, positive: float, rescue_floor: float) -> None:
        super().__init__([negative, positive], [0, -1, 1])
        self.rescue_floor = rescue_floor

    def __call__(self, ious: Tensor) -> tuple[Tensor, Tensor]:
        """IoUs (G, A) -> each anchor's box (A,) and label (A,): 1, 0, or -1 to ignore."""
        matches, labels = super().__call__(ious)
        if ious.numel():
            best = ious.amax(1, keepdim=True)
            rescued = (best >= self.rescue_floor) & (best > 0)
            box, anchor = ((ious == best) & rescued).nonzero(as_tuple=True)
            matches = matches.scatter_reduce(0, anchor, box, "amax", include_self=False)
            labels[anchor] = 1
        return matches, labels
