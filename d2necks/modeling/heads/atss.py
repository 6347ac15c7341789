"""The ATSS head (Zhang et al., 2020)."""

import math
from collections.abc import Sequence

import torch
from detectron2.layers import batched_nms
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import generalized_box_iou_loss, sigmoid_focal_loss

from d2necks.layers import at_least_float32, build_norm, full_precision
from d2necks.modeling.heads.anchors import in_own_padding
from d2necks.modeling.heads.atss_targets import assign, centerness
from d2necks.modeling.ranks import mean_across_ranks


def _tower(channels: int, convs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for _ in range(convs):
        conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        layers += [conv, build_norm("GN", channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def _per_anchor(x: Tensor) -> Tensor:
    """(N, K, H, W) -> (N, H W, K), in at least float32."""
    return at_least_float32(x.permute(0, 2, 3, 1).flatten(1, 2))


class ATSSHead(nn.Module):
    """Two towers that all levels share, with one square anchor of `anchor_scale` strides at each position.

    A detection's score is its class probability times its centre-ness. `score_threshold` and
    `topk_per_level` look at the class probability alone.
    """

    def __init__(
        self,
        num_classes: int,
        channels: int = 256,
        convs: int = 4,
        strides: Sequence[int] = (8, 16, 32, 64, 128),
        anchor_scale: float = 8.0,
        candidates: int = 9,
        box_loss_weight: float = 2.0,
        score_threshold: float = 0.05,
        topk_per_level: int = 1000,
        nms_threshold: float = 0.6,
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.candidates = candidates
        self.box_loss_weight = box_loss_weight
        self.score_threshold = score_threshold
        self.topk_per_level = topk_per_level
        self.nms_threshold = nms_threshold
        self.anchor_generator = DefaultAnchorGenerator(
            sizes=[[anchor_scale * stride] for stride in strides],
            aspect_ratios=[[1.0]],
            strides=list(strides),
            offset=0.0,
        )
        self.box_coder = Box2BoxTransform(weights=(10.0, 10.0, 5.0, 5.0))

        self.cls_subnet = _tower(channels, convs)
        self.bbox_subnet = _tower(channels, convs)
        self.cls_score = nn.Conv2d(channels, num_classes, 3, padding=1)
        self.bbox_pred = nn.Conv2d(channels, 4, 3, padding=1)
        self.centerness = nn.Conv2d(channels, 1, 3, padding=1)
        self.scales = nn.Parameter(torch.ones(len(strides)))
        for conv in self.modules():
            if isinstance(conv, nn.Conv2d):
                nn.init.normal_(conv.weight, std=0.01)
                if conv.bias is not None:
                    nn.init.constant_(conv.bias, math.log(0.01 / 0.99) if conv is self.cls_score else 0.0)

    def forward(self, maps: list[Tensor]) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each level: class logits (N, A, K), box deltas (N, A, 4) and centre-ness logits (N, A)."""
        outputs = []
        for x, scale in zip(maps, self.scales, strict=True):
            box_features = self.bbox_subnet(x)
            outputs.append(
                (
                    _per_anchor(self.cls_score(self.cls_subnet(x))),
                    _per_anchor(self.bbox_pred(box_features)) * scale,
                    _per_anchor(self.centerness(box_features))[..., 0],
                )
            )
        return outputs

    def losses(self, maps: list[Tensor], targets: list[Instances]) -> dict[str, Tensor]:
        logits, deltas, centre_logits = (torch.cat(levels, 1) for levels in zip(*self(maps), strict=True))
        with full_precision(logits):
            anchor_levels = [level.tensor for level in self.anchor_generator(maps)]
            matches = [self._match(anchor_levels, target) for target in targets]
            counted, positive = (torch.stack([match[i] for match in matches]) for i in (0, 1))
            boxes, classes = (torch.cat([match[i] for match in matches]) for i in (2, 3))
            image_index, anchor_index = positive.nonzero(as_tuple=True)
            anchors = torch.cat(anchor_levels)[anchor_index]

            one_hot = torch.zeros_like(logits)
            one_hot[image_index, anchor_index, classes] = 1
            class_loss = sigmoid_focal_loss(logits, one_hot, alpha=0.25, gamma=2).sum(2)[counted].sum()
            weights = centerness(anchors, boxes).to(logits.dtype)
            predicted = self.box_coder.apply_deltas(deltas[image_index, anchor_index], anchors)
            box_loss = (generalized_box_iou_loss(predicted, boxes) * weights).sum()
            centre_loss = F.binary_cross_entropy_with_logits(
                centre_logits[image_index, anchor_index], weights, reduction="sum"
            )
            # An image with no positive anchor counts as having one.
            totals = torch.stack([positive.sum(1).clamp(min=1).sum().to(weights.dtype), weights.sum()])
            positives, total_weight = mean_across_ranks(totals).clamp(min=1)
            return {
                "loss_cls": class_loss / positives,
                "loss_box_reg": self.box_loss_weight * box_loss / total_weight,
                "loss_centerness": centre_loss / positives,
            }

    def _match(self, anchor_levels: list[Tensor], target: Instances) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Which anchors count and which are positive (A,), and the positive ones' boxes and classes."""
        anchors = torch.cat(anchor_levels)
        counted = in_own_padding(anchors, target.image_size)
        indices = torch.arange(len(anchors), device=anchors.device).split([len(a) for a in anchor_levels])
        index = assign(anchors, [i[counted[i]] for i in indices], target.gt_boxes.tensor, self.candidates)
        positive = index >= 0
        index = index[positive]
        return counted, positive, target.gt_boxes.tensor[index], target.gt_classes[index]

    def detect(self, maps: list[Tensor], image_sizes: list[tuple[int, int]]) -> list[Instances]:
        levels = list(zip(self.anchor_generator(maps), self(maps), strict=True))
        results = []
        with full_precision(maps[0]):
            for i, size in enumerate(image_sizes):
                found = [
                    self._decode(anchors.tensor, *(x[i] for x in outputs)) for anchors, outputs in levels
                ]
                corners, scores, classes = (torch.cat(parts) for parts in zip(*found, strict=True))
                result = Instances(size, pred_boxes=Boxes(corners), scores=scores, pred_classes=classes)
                result.pred_boxes.clip(size)
                keep = batched_nms(result.pred_boxes.tensor, scores, classes, self.nms_threshold)
                results.append(result[keep])
        return results

    def _decode(
        self, anchors: Tensor, logits: Tensor, deltas: Tensor, centre_logits: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One image's outputs on one level -> the boxes, scores and classes of its best candidates."""
        probabilities = logits.sigmoid()
        index, classes = (probabilities > self.score_threshold).nonzero(as_tuple=True)
        scores, best = probabilities[index, classes].topk(min(self.topk_per_level, len(index)))
        index = index[best]
        boxes = self.box_coder.apply_deltas(deltas[index], anchors[index])
        return boxes, scores * centre_logits[index].sigmoid(), classes[best]
