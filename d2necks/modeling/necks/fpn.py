"""The feature pyramid network (Lin et al., 2017)."""

from torch import Tensor

from d2necks.layers import Pyramid, top_down_sum


class FPN(Pyramid):
    """The baseline neck. It takes the arguments of `Pyramid`."""

    def merge(self, laterals: list[Tensor], image: Tensor | None) -> list[Tensor]:
        return top_down_sum(laterals)
