"""What the one-stage heads share: two towers over all levels, the focal loss, and decoding."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from d2necks.layers import at_least_float32, build_norm, full_precision
from d2necks.modeling.heads.anchors import Anchors, box_coder


def _tower(channels: int, convs: int, group_norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for _ in range(convs):
        norm = [build_norm("GN", channels)] if group_norm else []
        layers += [nn.Conv2d(channels, channels, 3, padding=1, bias=not norm), *norm, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def per_anchor(x: Tensor, values: int) -> Tensor:
    """(N, anchors x values, H, W) -> (N, H W anchors, values), in at least float32."""
    return at_least_float32(x.permute(0, 2, 3, 1).reshape(len(x), -1, values))


def background_loss(logits: Tensor) -> Tensor:
    """The focal loss of a score p that should be 0: -p^2 log(1 - p)."""
    return logits.sigmoid().square() * F.softplus(logits)


def in_batch(targets: Sequence[Instances], image: Tensor, box: Tensor) -> Tensor:
    """Images, and a box of each -> its index among the boxes of all `targets`."""
    starts = torch.tensor([0, *map(len, targets)]).cumsum(0)
    return starts.to(image.device, non_blocking=True)[image] + box


class Assignment(NamedTuple):
    """A batch's anchors, matched to its boxes."""

    counted: Tensor
    """(N, A): the anchor is positive or background, and not ignored."""
    positive: tuple[Tensor, Tensor]
    """(P,) each: the image and the anchor."""
    boxes: Tensor
    classes: Tensor
    normaliser: Tensor
    """The number of positive anchors. An image with none counts as having one."""

    @classmethod
    def of(cls, matches: Sequence[tuple[Tensor, Tensor]], targets: Sequence[Instances]) -> "Assignment":
        """For each image: which anchors count, and the index of each one's box, or -1."""
        counted, indices = (torch.stack(parts) for parts in zip(*matches, strict=True))
        image, anchor = (indices >= 0).nonzero(as_tuple=True)
        chosen = in_batch(targets, image, indices[image, anchor])
        return cls(
            counted,
            (image, anchor),
            torch.cat([x.gt_boxes.tensor for x in targets])[chosen],
            torch.cat([x.gt_classes for x in targets])[chosen],
            (indices >= 0).sum(1).clamp(min=1).sum(),
        )

    def focal_loss(self, logits: Tensor) -> Tensor:
        """(N, A, K) -> the sum over the anchors that count, with an alpha of 0.25 and a gamma of 2.

        Every score is first taken as background, which needs no one-hot target, and the few others corrected.
        """
        positives = logits[*self.positive, self.classes]
        correction = 0.25 * background_loss(-positives) - 0.75 * background_loss(positives)
        return 0.75 * (background_loss(logits).sum(2) * self.counted).sum() + correction.sum()


class DenseHead(nn.Module):
    """Predicts class logits and box deltas for every anchor. A subclass gives the losses.

    A detection must score above `score_threshold`, and be among its level's best `topk_per_level`.
    """

    def __init__(
        self,
        anchors: Anchors,
        box_stds: Sequence[float],
        group_norm: bool,
        *,
        num_classes: int,
        channels: int = 256,
        convs: int = 4,
        score_threshold: float = 0.05,
        topk_per_level: int = 1000,
        nms_threshold: float = 0.5,
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.score_threshold = score_threshold
        self.topk_per_level = topk_per_level
        self.nms_threshold = nms_threshold
        self.anchor_generator = anchors
        self.box_coder = box_coder(box_stds)
        self.cls_subnet = _tower(channels, convs, group_norm)
        self.bbox_subnet = _tower(channels, convs, group_norm)
        self.cls_score = nn.Conv2d(channels, anchors.num_anchors[0] * num_classes, 3, padding=1)
        self.bbox_pred = nn.Conv2d(channels, anchors.num_anchors[0] * 4, 3, padding=1)

    def reset_parameters(self) -> None:
        """Every class starts at a probability of 0.01."""
        for conv in self.modules():
            if isinstance(conv, nn.Conv2d):
                nn.init.normal_(conv.weight, std=0.01)
                if conv.bias is not None:
                    nn.init.constant_(conv.bias, math.log(0.01 / 0.99) if conv is self.cls_score else 0.0)

    def forward(self, maps: list[Tensor]) -> list[tuple[Tensor, ...]]:
        """For each level: class logits (N, A, K), then the outputs of `locate`."""
        return [
            (per_anchor(self.cls_score(self.cls_subnet(x)), self.num_classes), *self.locate(level, boxy))
            for level, (x, boxy) in enumerate(zip(maps, map(self.bbox_subnet, maps), strict=True))
        ]

    def locate(self, level: int, features: Tensor) -> tuple[Tensor, ...]:
        """The box tower's output -> deltas (N, A, 4), and perhaps logits (N, A) that multiply the scores."""
        return (per_anchor(self.bbox_pred(features), 4),)

    def losses(self, maps: list[Tensor], targets: list[Instances]) -> dict[str, Tensor]:
        outputs = [torch.cat(levels, 1) for levels in zip(*self(maps), strict=True)]
        with full_precision(maps[0]):
            return self.compare([level.tensor for level in self.anchor_generator(maps)], outputs, targets)

    def compare(
        self, anchor_levels: list[Tensor], outputs: list[Tensor], targets: list[Instances]
    ) -> dict[str, Tensor]:
        """The losses, given the outputs of all levels joined."""
        raise NotImplementedError

    def detect(self, maps: list[Tensor], image_sizes: list[tuple[int, int]]) -> list[Instances]:
        levels = list(zip(self.anchor_generator(maps), self(maps), strict=True))
        results = []
        with full_precision(maps[0]):
            for i, size in enumerate(image_sizes):
                found = [
                    self._candidates(anchors.tensor, *(x[i] for x in outputs)) for anchors, outputs in levels
                ]
                deltas, anchors, scores, classes = (torch.cat(parts) for parts in zip(*found, strict=True))
                corners = self.box_coder.apply_deltas(deltas, anchors)
                result = Instances(size, pred_boxes=Boxes(corners), scores=scores, pred_classes=classes)
                result.pred_boxes.clip(size)
                keep = batched_nms(result.pred_boxes.tensor, scores, classes, self.nms_threshold)
                results.append(result[keep])
        return results

    def _candidates(
        self, anchors: Tensor, logits: Tensor, deltas: Tensor, quality: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """One image's outputs on one level -> the deltas, anchors, scores and classes of the best."""
        probabilities = logits.sigmoid()
        index, classes = (probabilities > self.score_threshold).nonzero(as_tuple=True)
        count = index.shape[0]  # A tensor, while it is traced.
        count = (
            count.clamp(max=self.topk_per_level)
            if isinstance(count, Tensor)
            else min(count, self.topk_per_level)
        )
        scores, best = probabilities[index, classes].topk(count)
        index = index[best]
        if quality is not None:
            scores = scores * quality[index].sigmoid()
        return deltas[index], anchors[index], scores, classes[best]
