"""Exports a run in each format, and scores each file on the run's val split through `Predictor`."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from runs import print_table

from d2necks.data.mapper import read_labelled
from d2necks.engine import fitting
from d2necks.engine.checkpoint import Checkpoint, find_checkpoint
from d2necks.engine.config import resolve
from d2necks.engine.predictor import Predictor
from d2necks.evaluation.coco_ap import average_precision
from d2necks.evaluation.detections import Detections
from d2necks.export.command import export

FILES = {"zoo": "zoo", "safetensors": "a.safetensors", "onnx": "a.onnx", "onnx --int8": "int8.onnx"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run, rows = parser.parse_args().run, []
    checkpoint = Checkpoint.read(find_checkpoint(run))
    config = resolve(checkpoint.config)
    dataset, _ = fitting.read_data(config, checkpoint, val_only=False)
    images = [read_labelled(dataset.val[index]) for index in range(len(dataset.val))]
    tasks = ["bbox", "segm"] if fitting.roi_heads(config).get("masks") else ["bbox"]
    with tempfile.TemporaryDirectory() as folder:
        models = {"The run": run}
        first: list[Detections] = []
        for name, file in FILES.items():
            models[name] = export(run, name.split()[0], Path(folder, file), "int8" in name, [], [])
        for name, model in models.items():
            predictor, found, times = Predictor(model, precision="fp32"), [], []
            for image in images:
                start = time.perf_counter()
                instances = predictor.detect(image)
                times.append(time.perf_counter() - start)
                found.append(Detections.of(instances))
            first = first or found
            same = all(
                np.array_equal(a.rows, b.rows) and a.masks == b.masks
                for a, b in zip(first, found, strict=True)
            )
            limit = config["model"]["max_detections"]
            scores = [
                average_precision(dataset.val, found, dataset.classes, limit, task)["AP"] for task in tasks
            ]
            rows.append(
                [
                    name,
                    "yes" if same else "no",
                    *(f"{x:.2f}" for x in scores),
                    f"{1000 * np.median(times):.0f}",
                ]
            )
    print_table(["Model", "Identical", *(f"{task} AP" for task in tasks), "ms"], rows)


if __name__ == "__main__":
    main()
