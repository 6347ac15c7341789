"""RoIAlign. On a CPU it is a sparse sum of whole pixels, as torchvision's kernel is slow there."""

from collections.abc import Sequence

import torch
from detectron2.modeling.poolers import ROIPooler, assign_boxes_to_levels
from detectron2.structures import Boxes
from torch import Tensor
from torch.nn import functional as F

from d2necks.layers import at_least_float32


def _sums_pixels(x: Tensor) -> bool:
    """An ONNX trace keeps the operator, which ONNX has."""
    return x.device.type == "cpu" and not torch.jit.is_tracing()


def poolable(x: Tensor) -> Tensor:
    """A map as `Pooler` takes it. Detectron2 casts the boxes to the map's dtype, so its maps are float32."""
    return x if _sums_pixels(x) else at_least_float32(x).contiguous()


def _axis(start: Tensor, stop: Tensor, size: Tensor, bins: int) -> tuple[Tensor, Tensor, Tensor]:
    """R spans on axes of `size` pixels -> each bin's first pixel and count (R, B), and weights (R, B, K).

    A bin is the mean of evenly spaced samples, and each sample is shared between two pixels.
    """
    start, stop, size = (x[:, None, None] for x in (start, stop, size))
    width = (stop - start) / bins
    samples = width.ceil().clamp(min=1)
    each = torch.arange(int(samples.max())).expand(1, 1, -1)
    at = start + torch.arange(bins)[:, None] * width + (each.minimum(samples - 1) + 0.5) * width / samples
    share = ((each < samples) & (width > 0) & (at >= -1) & (at <= size)) / samples
    at = at.clamp(min=0).minimum(size - 1)
    below, beyond = at.long(), at.frac()
    first = below[..., :1]
    weights = share.new_zeros(*at.shape[:2], at.shape[2] + 2)
    weights.scatter_add_(2, below - first, share * (1 - beyond))
    weights.scatter_add_(2, below - first + 1, share * beyond)
    return first[..., 0], ((below[..., -1:] + 2).minimum(size) - first)[..., 0], weights


def _runs(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For runs of these lengths, end to end: each element's run, and its place in it."""
    run = torch.repeat_interleave(counts)
    return run, torch.arange(len(run)) - (counts.cumsum(0) - counts)[run]


class Pooler(ROIPooler):
    """Aligned, with adaptive sampling, from the maps of these levels."""

    def __init__(self, resolution: int, levels: Sequence[int]) -> None:
        super().__init__(resolution, [2.0**-level for level in levels], 0, "ROIAlignV2")

    def forward(self, maps: list[Tensor], boxes: list[Boxes]) -> Tensor:
        """Maps (N, C, H, W) and each image's boxes -> (R, C, S, S), in at least float32."""
        if not _sums_pixels(maps[0]):
            return super().forward(maps, boxes)
        bins, channels = self.output_size[0], maps[0].shape[1]
        pixels = at_least_float32(torch.cat([x.permute(0, 2, 3, 1).reshape(-1, channels) for x in maps]))
        if not any(map(len, boxes)):  # Still part of the graph, so that every rank has the same gradients.
            return pixels[:0, :, None, None].expand(-1, -1, bins, bins)
        index, weights, sizes = self._taps(maps, boxes, pixels.dtype)
        pooled = F.embedding_bag(
            index, pixels, sizes.cumsum(0) - sizes, mode="sum", per_sample_weights=weights
        )
        return pooled.view(-1, bins, bins, channels).permute(0, 3, 1, 2)

    @torch.no_grad()
    def _taps(self, maps: list[Tensor], boxes: list[Boxes], dtype: torch.dtype) -> tuple[Tensor, ...]:
        """The pixels of all bins, end to end; their weights; and how many each bin has."""
        bins = self.output_size[0]
        # A diverging run must get as far as its loss, which names the cause.
        boxes = [Boxes(x.tensor.where(x.tensor.isfinite().all(1, keepdim=True), 0)) for x in boxes]
        level = assign_boxes_to_levels(
            boxes, self.min_level, self.max_level, self.canonical_box_size, self.canonical_level
        )
        image = torch.repeat_interleave(torch.tensor(list(map(len, boxes))))
        shapes = torch.tensor([x.shape[2:] for x in maps])
        areas = shapes.prod(1)
        corner = (len(boxes) * (areas.cumsum(0) - areas))[level] + image * areas[level]
        height, width = shapes[level].T
        x0, y0, x1, y1 = Boxes.cat(boxes).tensor.T.to(dtype) / 2 ** (level + self.min_level) - 0.5
        top, rows, row_weights = _axis(y0, y1, height, bins)
        left, columns, column_weights = _axis(x0, x1, width, bins)

        # A line is one row of pixels in one bin.
        cell, row = _runs(rows.repeat_interleave(bins))
        roi, y, x = cell // bins**2, cell // bins % bins, cell % bins
        starts = corner[roi] + (top[roi, y] + row) * width[roi] + left[roi, x]
        line, column = _runs(columns[roi, x])
        across = column_weights.take(((roi * bins + x) * column_weights.shape[2])[line] + column)
        sizes = rows[:, :, None] * columns[:, None]
        return starts[line] + column, row_weights[roi, y, row][line] * across, sizes.flatten()
