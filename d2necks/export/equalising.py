"""Evening out the channels of a graph's maps before they are quantised, without changing its outputs.

All the channels of a map share one 8-bit scale, and in a trained ResNet a few reach 100 times the others.
Scaling a channel commutes with ReLU, max pooling and sums, so the convolutions that write it can divide it,
and those that read it can multiply it back (Nagel et al., 2019).
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from d2necks.engine.onnx_model import OnnxDetector

STRENGTH = 0.5
"""At 1 the maps would be even, and the weights that read them as uneven as the maps were."""


@dataclass
class Stream:
    """Maps whose channels must be scaled together, the nodes that join them, and their convolutions."""

    maps: list[str]
    joins: list[NodeProto]
    writers: list[NodeProto]
    readers: list[NodeProto]


def streams(proto: onnx.ModelProto) -> list[Stream]:
    """Those that only convolutions, each with weights of its own, write and read."""
    nodes, constants = list(proto.graph.node), {tensor.name for tensor in proto.graph.initializer}
    uses = Counter(name for node in nodes for name in node.input)
    made_by = {name: node for node in nodes for name in node.output}
    read_by = defaultdict(list)
    for node in nodes:
        for name in node.input:
            read_by[name].append(node)

    def is_conv(node: NodeProto) -> bool:
        return node.op_type == "Conv" and all(
            name in constants and uses[name] == 1 for name in node.input[1:]
        )

    found, seen = [], set()
    for start in (node.output[0] for node in nodes if is_conv(node)):
        maps, touching = [start] * (start not in seen), {}
        for name in maps:  # It grows.
            for node in filter(None, [made_by.get(name), *read_by[name]]):
                touching[node.name] = node
                if node.op_type in ("Relu", "MaxPool", "Add"):
                    maps += {*node.input, *node.output} - {*maps}
        seen.update(maps)
        joins = [node for node in touching.values() if node.op_type in ("Relu", "MaxPool", "Add")]
        ends = [node for node in touching.values() if node.op_type not in ("Relu", "MaxPool", "Add", "Shape")]
        if maps and all(map(is_conv, ends)) and all(name in made_by for name in maps):
            writers = [node for node in ends if node.output[0] in maps]
            found.append(Stream(maps, joins, writers, [node for node in ends if node.input[0] in maps]))
    return found


def _peaks(
    proto: onnx.ModelProto, maps: list[str], feeds: Iterable[dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Each map's largest magnitude in each channel."""
    probe = copy.deepcopy(proto)
    for name in maps:
        probe.graph.node.append(onnx.helper.make_node("Abs", [name], [f"{name}/size"]))
        probe.graph.node.append(onnx.helper.make_node("GlobalMaxPool", [f"{name}/size"], [f"{name}/peak"]))
        probe.graph.output.append(onnx.ValueInfoProto(name=f"{name}/peak"))
    session = OnnxDetector(probe.SerializeToString()).session
    peaks: dict[str, np.ndarray] = {}
    for feed in feeds:
        for name, values in zip(maps, session.run([f"{name}/peak" for name in maps], feed), strict=True):
            peaks[name] = np.maximum(peaks.get(name, 0), values.max((0, 2, 3), initial=0))
    return peaks


def equalise(proto: onnx.ModelProto, chosen: list[Stream], feeds: Iterable[dict[str, np.ndarray]]) -> None:
    """In place."""
    if not chosen:
        return
    peaks = _peaks(proto, [name for stream in chosen for name in stream.maps], feeds)
    constants = {tensor.name: tensor for tensor in proto.graph.initializer}

    def scale(name: str, factors: np.ndarray, reading: bool = False) -> None:
        values = numpy_helper.to_array(constants[name])
        # A grouped convolution's outputs each read only their own group's channels.
        factors = factors.reshape(-1, values.shape[1]) if reading else factors[:, None]
        factors = np.repeat(factors, len(values) // len(factors), 0)
        scaled = values.reshape(*factors.shape, -1) * factors[..., None]
        constants[name].CopyFrom(
            numpy_helper.from_array(scaled.reshape(values.shape).astype(np.float32), name)
        )

    for stream in chosen:
        peak = np.max([peaks[name] for name in stream.maps], 0)
        factors = (peak / max(float(np.median(peak)), 1e-6)).clip(min=1) ** STRENGTH
        for name in (name for writer in stream.writers for name in writer.input[1:]):
            scale(name, 1 / factors)
        for reader in stream.readers:
            scale(reader.input[1], factors, reading=True)
