"""Each command's wall time, start-up included, on a small and on a large input."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import yaml
from load_annotations import write as write_coco
from runs import print_table

from d2necks.data.images import read_image
from d2necks.data.layout import load_dataset

QUICK = ["--config-file=quick/msba_atss_R_18.py", "train.epochs=10"]


def write_photos(source: Path, root: Path, long: int) -> None:
    """As YOLO. A sensor's noise gives an enlarged image a real photo's file size."""
    dataset, random = load_dataset(source), np.random.default_rng(0)
    for name, split in (("train", dataset.train), ("val", dataset.val)):
        for part in ("images", "labels"):
            (root / part / name).mkdir(parents=True)
        for index in range(min(len(split), 32)):
            x = split[index]
            scale = long / max(x.height, x.width)
            image = cv2.resize(read_image(x.file)[..., ::-1], None, fx=scale, fy=scale)
            noisy = (image + random.integers(0, 10, image.shape, np.int16)).clip(max=255).astype(np.uint8)
            cv2.imwrite(str(root / f"images/{name}/{index}.jpg"), noisy)
            corner, sides = np.split(x.objects["box"] / ([x.width, x.height] * 2), 2, axis=1)
            rows = np.column_stack([x.objects["label"], corner + sides / 2, sides])
            np.savetxt(root / f"labels/{name}/{index}.txt", rows, "%d %f %f %f %f")
    about = {"train": "images/train", "val": "images/val", "names": dataset.classes}
    (root / "data.yaml").write_text(yaml.safe_dump(about))


def jobs(source: Path, large_model: Path, work: Path) -> Iterator[tuple[str, list[object]]]:
    small, large, coco, run = work / "small", work / "large", work / "coco", work / "run"
    write_photos(source, small, 640)
    write_photos(source, large, 4000)
    write_coco(coco, 1)
    sheet = ["--sheet", work / "sheet.jpg"]
    for name, root in (("the sample at 640 px", small), ("at 4000 px", large), ("COCO's size", coco)):
        yield name, ["check-data", root, *sheet]
    yield (
        "10 epochs of the sample at 640 px",
        ["train", *QUICK, f"data.root={small}", f"train.output_dir={run}"],
    )
    yield "at 4000 px", ["train", *QUICK, f"data.root={large}", f"train.output_dir={work / 'run_large'}"]
    yield "one image", ["predict", run, small / "images/val/0.jpg", "--output", work / "one"]
    yield "the sample at 4000 px", ["predict", run, large / "images", "--output", work / "many"]
    for name, model in (("quick model", run), ("large model", large_model)):
        for kind in ("safetensors", "zoo", "onnx"):
            yield f"{kind}, {name}", ["export", model, f"--format={kind}", f"--output={work / name}.{kind}"]
    for config in ("quick/msba_atss_R_18.py", "MSBA/htc_X_101_32x4d_20e.py"):
        yield f"`{config}`", ["cost", config]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a data set to take a sample of")
    parser.add_argument("model", type=Path, help="a large model's run folder, such as speed.py leaves")
    args, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as work:
        for name, arguments in jobs(args.root, args.model, Path(work)):
            start = time.monotonic()
            subprocess.run(
                [sys.executable, "-m", "d2necks", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL
            )
            rows.append([f"`{arguments[0]}`", name, f"{time.monotonic() - start:.1f}"])
            print(*rows[-1], flush=True)
    print_table(["Command", "Input", "Seconds"], rows)


if __name__ == "__main__":
    main()
