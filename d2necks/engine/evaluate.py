"""Running a model over the val split, on all ranks."""

from itertools import chain, takewhile

import torch
from detectron2.evaluation import inference_context
from detectron2.utils import comm
from torch import distributed
from tqdm import tqdm

from d2necks.data.dataset import Dataset, Split
from d2necks.data.kept import Kept
from d2necks.data.loader import val_batches
from d2necks.data.mapper import InferenceMapper
from d2necks.engine.hardware import Hardware
from d2necks.engine.stopping import StopRequest
from d2necks.evaluation.coco_ap import average_precision
from d2necks.evaluation.detections import Detections
from d2necks.modeling import Detector


def detect_all(
    model: Detector,
    split: Split,
    mapper: InferenceMapper,
    hardware: Hardware,
    workers: int,
    stop: StopRequest,
    kept: Kept | None = None,
) -> list[Detections]:
    """Each image's detections on rank 0, and nothing on the others. After a stop signal, nothing on any."""
    rank, ranks = comm.get_rank(), comm.get_world_size()
    if ranks > 1:
        # Each rank has batch-norm statistics of its own, and the checkpoint has rank 0's.
        for buffer in model.buffers():
            distributed.broadcast(buffer, 0)
    own = range(len(split) * rank // ranks, len(split) * (rank + 1) // ranks)
    batches = takewhile(lambda _: not stop.signals, val_batches(split, own, mapper, workers, kept))
    with inference_context(model), torch.no_grad(), hardware.autocast():
        found = [
            Detections.of(output["instances"])
            for batch in tqdm(batches, "evaluating", len(own), leave=False, disable=rank > 0 or None)
            for output in model([x | {"paste_masks": False} for x in batch])
        ]
    return [] if stop.on_any_rank() else list(chain.from_iterable(comm.gather(found)))


def score(model: Detector, dataset: Dataset, found: list[Detections]) -> dict[str, dict[str, float]]:
    """AP under "bbox", and for a model with masks also under "segm"."""
    tasks = ("bbox", "segm")[: 1 + model.masks]
    limit = model.max_detections or 100
    return {
        task: average_precision(dataset.val, found, dataset.distinct_names, limit, task) for task in tasks
    }
