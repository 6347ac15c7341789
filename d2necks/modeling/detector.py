"""The meta-architectures: from Detectron2's input dicts to losses or detections."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.modeling import Backbone, detector_postprocess
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from d2necks.errors import UserError
from d2necks.modeling.heads.anchors import padded_size

Inputs = list[dict[str, Any]]
Features = dict[str, Tensor]


class Detector(nn.Module):
    """Takes Detectron2's inputs, with each "image" as RGB (3, H, W) in 0-255.

    In training it returns the losses. Otherwise it returns, for each image, `{"instances": ...}` with the
    best `max_detections` (all, if None), best first, scaled to the input's "height" and "width".
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self,
        backbone: Backbone,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        max_detections: int | None = 100,
    ) -> None:
        super().__init__()
        if max_detections is not None and not (isinstance(max_detections, int) and max_detections > 0):
            raise UserError(f"model.max_detections must be 1 or more, or None, but is {max_detections!r}.")
        self.backbone = backbone
        self.max_detections = max_detections
        self.memory_format = torch.contiguous_format
        self.register_buffer("pixel_mean", torch.tensor(list(pixel_mean)).view(-1, 1, 1), persistent=False)
        self.register_buffer("pixel_std", torch.tensor(list(pixel_std)).view(-1, 1, 1), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def losses(self, images: ImageList, features: Features, targets: list[Instances]) -> dict[str, Tensor]:
        raise NotImplementedError

    def detect(self, images: ImageList, features: Features) -> list[Instances]:
        """Each image's detections after NMS, best first."""
        raise NotImplementedError

    def forward(self, inputs: Inputs) -> dict[str, Tensor] | list[dict[str, Instances]]:
        if self.training:
            return self.losses(*self._extract(inputs), [x["instances"].to(self.device) for x in inputs])
        # Padding reaches the output through every norm and pooling over a whole map. So that an image's
        # detections do not depend on its batch, only images of one padded size run together.
        groups = defaultdict(list)
        for index, x in enumerate(inputs):
            groups[padded_size(x["image"].shape[1:], self.backbone.size_divisibility)].append(index)
        found: dict[int, Instances] = {}
        for group in groups.values():
            found.update(zip(group, self.detect(*self._extract([inputs[i] for i in group])), strict=True))
        return [{"instances": self._finish(found[index], x)} for index, x in enumerate(inputs)]

    def _extract(self, inputs: Inputs) -> tuple[ImageList, Features]:
        pixels = [(x["image"].to(self.device) - self.pixel_mean) / self.pixel_std for x in inputs]
        images = ImageList.from_tensors(pixels, self.backbone.size_divisibility)
        return images, self.backbone(images.tensor.contiguous(memory_format=self.memory_format))

    def _finish(self, found: Instances, x: dict[str, Any]) -> Instances:
        height, width = found.image_size
        found = detector_postprocess(found, x.get("height", height), x.get("width", width))
        return found[: self.max_detections]


class OneStageDetector(Detector):
    """A dense head on the pyramid. The other arguments are those of `Detector`."""

    def __init__(self, *, head: nn.Module, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.head: Any = head

    def losses(self, images: ImageList, features: Features, targets: list[Instances]) -> dict[str, Tensor]:
        return self.head.losses(list(features.values()), targets)

    def detect(self, images: ImageList, features: Features) -> list[Instances]:
        return self.head.detect(list(features.values()), images.image_sizes)


class TwoStageDetector(Detector):
    """Proposals, then RoI heads, named as in Detectron2. The other arguments are those of `Detector`."""

    def __init__(self, *, proposal_generator: nn.Module, roi_heads: nn.Module, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.proposal_generator = proposal_generator
        self.roi_heads = roi_heads

    def losses(self, images: ImageList, features: Features, targets: list[Instances]) -> dict[str, Tensor]:
        proposals, proposal_losses = self.proposal_generator(images, features, targets)
        return {**self.roi_heads(images, features, proposals, targets)[1], **proposal_losses}

    def detect(self, images: ImageList, features: Features) -> list[Instances]:
        proposals, _ = self.proposal_generator(images, features)
        return self.roi_heads(images, features, proposals)[0]
