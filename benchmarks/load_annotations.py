"""Loading a made-up data set of COCO's size, beside Detectron2, at two scales; and what workers copy."""

import argparse
import json
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
from detectron2.data.datasets import load_coco_json
from PIL import Image
from runs import print_table

from d2necks.data.layout import DataSource
from d2necks.data.loader import train_batches
from d2necks.data.mapper import TrainingMapper
from d2necks.data.order import Order
from d2necks.engine.noise import silence_known_noise

IMAGES, OBJECTS, POINTS = 118_000, 860_000, 30
"""COCO's train split, whose file has 450 MB."""
VAL_SHARE = 5_000 / IMAGES


def write(root: Path, scale: float) -> None:
    (root / "annotations").mkdir(parents=True)
    _write_split(root, "train2017", scale, "black")
    _write_split(root, "val2017", scale * VAL_SHARE, "white")


def _write_split(root: Path, name: str, scale: float, colour: str) -> None:
    """The images are links to a few files, so their headers are read from memory, as on a warm disk."""
    random, images = np.random.default_rng(0), int(scale * IMAGES)
    (root / name).mkdir()
    for index in range(images):
        if index % 50_000 == 0:
            Image.new("RGB", (640, 480), colour).save(original := root / f"{name}_{index}.jpg")
        os.link(original, root / f"{name}/{index:012d}.jpg")
    polygons = [
        json.dumps(random.uniform(0, 480, (1, 2 * POINTS)).round(2).tolist(), separators=(",", ":"))
        for _ in range(999)
    ]
    entries = [{"id": i, "file_name": f"{i:012d}.jpg", "height": 480, "width": 640} for i in range(images)]
    categories = [{"id": i, "name": f"class {i}"} for i in range(1, 81)]
    count = int(scale * OBJECTS)
    boxes, owners = random.uniform(2, 240, (count, 4)).round(2), random.integers(images, size=count).tolist()
    with (root / f"annotations/instances_{name}.json").open("w") as stream:
        stream.write(
            f'{{"images":{json.dumps(entries)},"categories":{json.dumps(categories)},"annotations":['
        )
        for i, owner in enumerate(owners):
            stream.write(
                f'{"," * (i > 0)}{{"segmentation":{polygons[i % 999]},"area":702.1057499999998,"iscrowd":0,'
                f'"image_id":{owner},"bbox":{boxes[i].tolist()},"category_id":{1 + i % 80},"id":{i + 1}}}'
            )
        stream.write("]}")


def ours(root: Path) -> object:
    return DataSource(str(root)).load()


def ours_with_masks(root: Path) -> object:
    return DataSource(str(root)).load(masks=True)


def stock(root: Path) -> object:
    silence_known_noise()
    names = ("train2017", "val2017")
    return [load_coco_json(f"{root}/annotations/instances_{name}.json", f"{root}/{name}") for name in names]


def _measure(load: Callable[[Path], object], root: Path) -> tuple[float, float]:
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    loaded = load(root)
    seconds = time.perf_counter() - start
    del loaded
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**20


def measure(load: Callable[[Path], object], root: Path) -> tuple[float, float]:
    """Seconds, and GiB added at the peak, in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_measure, load, root).result()


def _private_mib(pid: int | None) -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_Dirty")) / 1024


def copied_by_workers(root: Path) -> tuple[float, float]:
    """MiB: the split with its masks, and what a worker has of its own after 2000 images."""
    split = DataSource(str(root)).load(masks=True).train
    assert split.masks is not None
    batches = train_batches(Order(split, 2, 0), TrainingMapper([]), range(10**6), slice(None), workers=2)
    for _ in islice(batches, 2000):
        pass
    size = sum(array.nbytes for array in (split.files, split.objects, split.masks.text)) / 2**20
    return size, max(_private_mib(worker.pid) for worker in multiprocessing.active_children())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=10, help="of the larger data set; 10 needs 16 GiB")
    args, rows = parser.parse_args(), []
    loaders = {"Detectron2's `load_coco_json`": stock, "Ours, boxes": ours, "Ours, masks": ours_with_masks}
    for scale, rounds in ((1, args.rounds), (args.scale, 1)):
        with tempfile.TemporaryDirectory() as folder:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                pool.submit(write, Path(folder), scale).result()
            chosen = {name: load for name, load in loaders.items() if scale == 1 or load is ours}
            results = [[measure(load, Path(folder)) for load in chosen.values()] for _ in range(rounds)]
            for name, runs in zip(chosen, zip(*results, strict=True), strict=True):
                seconds, memory = (median(values) for values in zip(*runs, strict=True))
                rows.append([name, f"{scale:g}", f"{seconds:.1f}", f"{memory:.1f}"])
            if scale == 1:
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                    size, own = pool.submit(copied_by_workers, Path(folder)).result()
    print_table(["Loader", "Size, in COCOs", "Seconds", "Peak GiB"], rows)
    print(f"\nThe split has {size:.0f} MiB. A loader worker has {own:.0f} MiB of its own.")


if __name__ == "__main__":
    main()
