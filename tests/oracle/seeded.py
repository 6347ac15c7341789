"""Inputs and weights that both environments draw alike, so that the fixtures hold only MMDetection's outputs.

NumPy's RandomState is used because its streams never change.
"""

import re
import zlib
from unittest.mock import patch

import numpy as np
import torch

CLASSES = ["cat", "dog", "owl"]
SEMANTIC_CLASSES = 5
# Two are padded in the batch, and one is empty. The boxes are large, nested, tiny, at the edge, and nearly
# equal, so that one's best anchor or proposal overlaps another more.
IMAGES = [
    (
        (250, 282),
        [
            [10.3, 12.1, 70.9, 90.2],
            [21.2, 23.3, 61.7, 70.4],
            [101.5, 9.6, 104.4, 12.7],
            [8.2, 5.1, 271.7, 243.9],
            [130.4, 100.2, 262.1, 229.5],
            [133.9, 108.7, 255.3, 224.1],
            [60.6, 150.2, 126.9, 213.4],
            [64.1, 155.8, 124.3, 211.2],
        ],
    ),
    (
        (90, 100),
        [
            [0.0, 3.2, 99.1, 88.7],
            [60.3, 41.1, 93.4, 73.6],
            [14.2, 11.9, 79.8, 77.3],
            [13.1, 10.4, 81.2, 78.9],
            [15.6, 13.2, 78.7, 76.1],
        ],
    ),
    ((70, 150), []),
]
BATCHES = {"mixed": [0, 1, 2], "empty": [2]}


def _random(name):
    return np.random.RandomState(zlib.crc32(name.encode()))


def inputs():
    samples = []
    for (height, width), corners in IMAGES:
        random, boxes = _random(f"{height}x{width}"), np.array(corners, np.float32).reshape(-1, 2, 2, 1, 1)
        centres, radii = boxes.mean(1), (boxes[:, 1] - boxes[:, 0]) / 2
        pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height))) + 0.5
        arrays = {
            "image": random.randint(256, size=(3, height, width)).astype(np.uint8),
            "boxes": boxes.reshape(-1, 4),
            "classes": np.arange(len(boxes)) % len(CLASSES),
            "masks": (((pixels - centres) / radii) ** 2).sum(1) <= 1,
            "sem_seg": random.choice([*range(SEMANTIC_CLASSES), 255], (height, width)).astype(np.uint8),
        }
        samples.append({name: torch.from_numpy(array) for name, array in arrays.items()})
    return samples


def weights(shapes, config):
    """Under MMDetection's names. Box deltas stay small, so that some proposals are good."""
    state = {}
    for name, shape in shapes.items():
        random = _random(name)
        gain = 0.1 if "rpn_reg" in name else 0.3 if "_reg." in name else 1.0
        if name == "backbone.conv1.weight" and "caffe" in config:
            gain = 1 / 57  # Its pixels are not divided.
        if name.endswith(("num_batches_tracked", "relative_position_index")):
            values = np.zeros(shape, np.int64)
        elif len(shape) > 1:
            values = random.normal(0, gain * np.prod(shape[1:]) ** -0.5, shape)
        elif name.endswith(("bias", "mean")):
            values = gain * random.uniform(-0.1, 0.2, shape)
        else:
            values = random.uniform(0.7, 1.3, shape) * (0.4 if name.endswith("bn3.weight") else 1)
        state[name] = torch.tensor(
            values, dtype=None if "int" in str(np.asarray(values).dtype) else torch.float32
        )
    return state


def sketch(tensor, buckets=32):
    """Every value, with a random sign, summed into a few buckets. Distances keep their size on average."""
    values = tensor.detach().double().flatten()
    signed = values * torch.from_numpy(_random("signs").choice([-1.0, 1.0], len(values)))
    return torch.nn.functional.pad(signed, (0, -len(values) % buckets)).view(-1, buckets).sum(0).float()


def in_float64(model, last_layers):
    """The network, but not the losses: its `last_layers` give float32.

    In float32, rounding flips a few ReLUs, and each one moves the gradients before it by about 1e-3.
    """
    for name, module in model.double().named_modules():
        if re.search(rf"\.({last_layers})$", name):
            module.register_forward_hook(lambda _, __, output: output.float())
    return model


def same_samples():
    """Both libraries sample by `randperm`. Here its result depends only on its length."""
    return patch("torch.randperm", lambda n, **_: torch.from_numpy(_random("order").permutation(n)))
