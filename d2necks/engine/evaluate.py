"""Running a model over the val split, on all ranks."""

from itertools import chain

import torch
from detectron2.evaluation import inference_context
from detectron2.utils import comm
from torch import distributed
from tqdm import tqdm

from d2necks.data.augmentations import Resize
from d2necks.data.dataset import Dataset
from d2necks.data.loader import val_batches
from d2necks.engine.hardware import Hardware
from d2necks.evaluation.coco_ap import as_rows, box_ap
from d2necks.modeling import Detector


def evaluate(
    model: Detector, dataset: Dataset, resize: Resize, hardware: Hardware, workers: int
) -> dict[str, float]:
    """Box AP on rank 0, and nothing on the others."""
    rank, ranks = comm.get_rank(), comm.get_world_size()
    if ranks > 1:
        # Each rank has batch-norm statistics of its own, and the checkpoint has rank 0's.
        for buffer in model.buffers():
            distributed.broadcast(buffer, 0)
    images = len(dataset.val)
    own = range(images * rank // ranks, images * (rank + 1) // ranks)
    batches = val_batches(dataset.val, own, resize, workers)
    with inference_context(model), torch.no_grad(), hardware.autocast():
        found = [
            as_rows(output["instances"])
            for batch in tqdm(batches, "evaluating", len(own), leave=False, disable=rank > 0 or None)
            for output in model(batch)
        ]
    detections = list(chain.from_iterable(comm.gather(found)))
    return box_ap(dataset.val, detections, dataset.classes, model.max_detections or 100) if rank == 0 else {}
