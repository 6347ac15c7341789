"""The whole of an ONNX export: trace, describe, check, and perhaps quantise."""

import json

import onnx

from d2necks.data.mapper import InferenceMapper
from d2necks.engine import fitting
from d2necks.engine.checkpoint import Checkpoint
from d2necks.engine.config import Config
from d2necks.engine.onnx_model import FORMAT_VERSION
from d2necks.engine.settings import DataSettings
from d2necks.errors import UserError
from d2necks.export import int8
from d2necks.export.agreement import SIZES, check_agreement, check_without_detections
from d2necks.export.graph import trace
from d2necks.modeling import Detector

RESIZING = (
    "Scale the RGB image bilinearly by min(short / its shorter side, long / its longer side), where "
    "test_size is [short, long], and round each side half up. Boxes are x0, y0, x1, y1 in that image."
)


def _describe(proto: onnx.ModelProto, checkpoint: Checkpoint, model: Detector) -> onnx.ModelProto:
    about = {
        "d2necks_format": FORMAT_VERSION,
        "class_names": checkpoint.class_names,
        "category_ids": checkpoint.category_ids,
        "test_size": checkpoint.config["data"]["test_size"],
        "resizing": RESIZING,
        "max_detections": model.max_detections,
    }
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in about.items()})
    return proto


def to_onnx(model: Detector, checkpoint: Checkpoint, int8_config: Config | None) -> bytes:
    """With `int8_config`, it is quantised on that config's data, and the AP and the speed are printed."""
    data = DataSettings(**(int8_config or checkpoint.config)["data"])
    if int8_config:
        dataset, _ = fitting.read_data(int8_config, checkpoint, val_only=False)
        if dataset.classes != checkpoint.class_names:
            raise UserError(f"--int8 needs the model's own data, but {data.root} has other classes.")
    proto = _describe(trace(model), checkpoint, model)
    check_agreement(proto, model)
    print(f"The graph agrees with PyTorch at {' and '.join(f'{w}x{h}' for h, w in SIZES)}.")
    if data.tta_sizes or data.tta_flip:
        print("It sees one view of each image: data.tta_sizes and tta_flip are not part of it.")
    if int8_config:
        mapper = InferenceMapper(data.test_size)
        graphs = {
            "float32": proto,
            "int8": _describe(int8.quantise(proto, dataset.train, mapper), checkpoint, model),
        }
        for name, proto in graphs.items():
            result = int8.assess(proto, dataset, mapper)
            masks = f"  mask AP {result['segm']:.2f}" if "segm" in result else ""
            print(
                f"{name:<8} AP {result['bbox']:.2f}{masks}  {result['ms']:.1f} ms an image  "
                f"{proto.ByteSize() / 1e6:.1f} MB"
            )
    check_without_detections(proto)
    return proto.SerializeToString()
