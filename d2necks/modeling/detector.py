"""The meta-architectures: from Detectron2's input dicts to losses or detections."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.modeling import Backbone, detector_postprocess
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from d2necks.errors import UserError
from d2necks.modeling import views
from d2necks.modeling.heads import semantic
from d2necks.modeling.heads.anchors import padded_size
from d2necks.modeling.heads.dense import DenseHead
from d2necks.modeling.heads.roi import Features, RoIHeads
from d2necks.modeling.heads.rpn import RPN

Inputs = list[dict[str, Any]]


class Detector(nn.Module):
    """Takes Detectron2's inputs, with each "image" as RGB (3, H, W) in 0-255.

    In training it returns the losses. Otherwise it returns, for each image, `{"instances": ...}` with the
    best `max_detections` (all, if None), best first, scaled to the input's "height" and "width". An input
    with "views" is seen in each of them: see `views`. With "paste_masks" false, masks are not
    `pred_masks` of the image's size, but `box_masks`: probabilities within each box.
    """

    pixel_mean: Tensor
    pixel_std: Tensor
    masks = False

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

    @property
    def dense_parts(self) -> list[nn.Module]:
        """The modules whose work depends only on the shapes of their inputs."""
        return [self.backbone]

    def _upload(self, value: Any) -> Any:
        """Unlike `Instances.to`, it does not wait for the GPU."""
        if isinstance(value, Instances):
            return Instances(value.image_size, **{k: self._upload(x) for k, x in value.get_fields().items()})
        if isinstance(value, Boxes):
            return Boxes(self._upload(value.tensor))
        return (
            value.to(self.device, non_blocking=self.device.type == "cuda") if hasattr(value, "to") else value
        )

    def extract(self, inputs: Inputs) -> tuple[ImageList, Features]:
        pixels = [(self._upload(x["image"]) - self.pixel_mean) / self.pixel_std for x in inputs]
        images = ImageList.from_tensors(pixels, self.backbone.size_divisibility)
        return images, self.features(images.tensor.contiguous(memory_format=self.memory_format))

    def features(self, pixels: Tensor) -> Features:
        """Of a normalised and padded batch."""
        return self.backbone(pixels)

    @property
    def scorer(self) -> DenseHead | RoIHeads:
        """The part that has the test's thresholds."""
        raise NotImplementedError

    def losses(self, images: ImageList, features: Features, targets: list[Instances]) -> dict[str, Tensor]:
        raise NotImplementedError

    def detect(self, images: ImageList, features: Features) -> list[Instances]:
        """Each image's boxes after NMS, best first."""
        raise NotImplementedError

    def segment(self, features: Features, found: list[Instances]) -> Sequence[Tensor]:
        """If the detector has `masks`: each image's probabilities (D, S, S), within its boxes."""
        raise NotImplementedError

    def forward(self, inputs: Inputs) -> dict[str, Tensor] | list[dict[str, Instances]]:
        if self.training:
            targets = [self._upload(x["instances"]) for x in inputs]
            return self.losses(*self.extract(inputs), targets)
        # Padding reaches the output through every norm and pooling over a whole map. So that an image's
        # detections do not depend on its batch, only images of one padded size run together.
        groups = defaultdict(list)
        found: dict[int, Instances] = {}
        for index, x in enumerate(inputs):
            if "views" in x:
                found[index] = self._find_in_views(x)
            else:
                groups[padded_size(x["image"].shape[1:], self.backbone.size_divisibility)].append(index)
        for group in groups.values():
            found.update(zip(group, self.find(*self.extract([inputs[i] for i in group])), strict=True))
        return [{"instances": in_own_pixels(found[index], x)} for index, x in enumerate(inputs)]

    def _best(self, found: Instances) -> Instances:
        return found[found.pred_boxes.nonempty()][: self.max_detections]

    def find(self, images: ImageList, features: Features) -> list[Instances]:
        """Each image's best detections, with any masks as probabilities (D, 1, S, S). ONNX traces this."""
        found = [self._best(x) for x in self.detect(images, features)]
        if self.masks:
            for x, masks in zip(found, self.segment(features, found), strict=True):
                x.pred_masks = masks[:, None]
        return found

    def _find_in_views(self, x: dict[str, Any]) -> Instances:
        """The boxes of all views are merged. Then each view gives a mask for each, and those are averaged."""
        size, parts, seen = (x["height"], x["width"]), [], []
        for view in x["views"]:
            images, features = self.extract([view])
            parts.append(views.from_view(self._best(self.detect(images, features)[0]), view, size))
            if self.masks:
                seen.append((view, features))
        every = Instances.cat(parts)
        found = self._best(
            views.vote(every) if x["vote"] else views.suppress(every, self.scorer.nms_threshold)
        )
        if self.masks:
            masks = [
                self.segment(features, [views.to_view(found, view)])[0].flip([2] if view["flipped"] else [])
                for view, features in seen
            ]
            found.pred_masks = torch.stack(masks).mean(0)[:, None]
        return found


def in_own_pixels(found: Instances, x: dict[str, Any]) -> Instances:
    height, width = found.image_size
    if found.has("pred_masks") and not x.get("paste_masks", True):
        found.box_masks = found.get_fields().pop("pred_masks")[:, 0]
    found = detector_postprocess(found, x.get("height", height), x.get("width", width))
    if found.has("pred_masks"):
        found.pred_masks = found.pred_masks.bool()  # With no detection, Detectron2 gives bytes.
    return found


class OneStageDetector(Detector):
    """A dense head on the pyramid. The other arguments are those of `Detector`."""

    def __init__(self, *, head: DenseHead, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        strides = [shape.stride for shape in self.backbone.output_shape().values()]
        if (own := head.anchor_generator.strides) != strides:
            raise UserError(f"model.head.strides is {own}, but the neck's maps have strides {strides}.")
        self.head = head
        head.anchor_generator.pad_multiple = self.backbone.size_divisibility

    @property
    def scorer(self) -> DenseHead:
        return self.head

    @property
    def dense_parts(self) -> list[nn.Module]:
        return [self.backbone, self.head]

    def losses(self, images: ImageList, features: Features, targets: list[Instances]) -> dict[str, Tensor]:
        return self.head.losses(list(features.values()), targets)

    def detect(self, images: ImageList, features: Features) -> list[Instances]:
        return self.head.detect(list(features.values()), images.image_sizes)


class TwoStageDetector(Detector):
    """Proposals, then RoI heads, named as in Detectron2. The other arguments are those of `Detector`."""

    def __init__(self, *, proposal_generator: RPN, roi_heads: RoIHeads, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.proposal_generator = proposal_generator
        self.roi_heads = roi_heads
        self.masks = roi_heads.masks
        self.proposal_generator.anchor_generator.pad_multiple = self.backbone.size_divisibility

    def extract(self, inputs: Inputs) -> tuple[ImageList, Features]:
        images, features = super().extract(inputs)
        if "sem_seg" in inputs[0]:
            labels = [self._upload(x["sem_seg"]) for x in inputs]
            padded = ImageList.from_tensors(labels, self.backbone.size_divisibility, semantic.IGNORED)
            features = features | {semantic.LABELS: padded.tensor}
        return images, features

    def features(self, pixels: Tensor) -> Features:
        features = super().features(pixels)
        return features | self.roi_heads.prepare(features)

    @property
    def scorer(self) -> RoIHeads:
        return self.roi_heads

    @property
    def dense_parts(self) -> list[nn.Module]:
        return [self.backbone, self.proposal_generator.rpn_head]

    def losses(self, images: ImageList, features: Features, targets: list[Instances]) -> dict[str, Tensor]:
        proposals, proposal_losses = self.proposal_generator(images, features, targets)
        return (
            self.roi_heads.losses(features, [x.proposal_boxes for x in proposals], targets) | proposal_losses
        )

    def detect(self, images: ImageList, features: Features) -> list[Instances]:
        proposals, _ = self.proposal_generator(images, features)
        return self.roi_heads.detect(features, [x.proposal_boxes for x in proposals], images.image_sizes)

    def segment(self, features: Features, found: list[Instances]) -> Sequence[Tensor]:
        return self.roi_heads.segment(features, found)
