"""Peak memory for 100 masks on a large photo and over a long video, and how long `d2necks --help` takes."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import cv2
from runs import print_table

from d2necks.engine.checkpoint import Checkpoint, find_checkpoint

COMMAND = [sys.executable, "-m", "d2necks"]


def peak_mb(*command: object) -> str:
    """A small process starts it, since a child of this process would count this one's memory."""
    measure = (
        "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2].ru_maxrss)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", measure, *map(str, command)], capture_output=True, text=True, check=True
    )
    if printed.stderr:
        raise RuntimeError(printed.stderr)
    return f"{int(printed.stdout.split()[-1]) * 1024 / 1e6:.0f}"


def help_seconds() -> float:
    start = time.perf_counter()
    subprocess.run([*COMMAND, "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mask_model", type=Path, help="its threshold is removed, so that it gives 100 masks")
    parser.add_argument("video_model", type=Path)
    parser.add_argument("image", type=Path)
    args, rows = parser.parse_args(), []
    image = cv2.imread(args.image)
    assert image is not None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        checkpoint = Checkpoint.read(find_checkpoint(args.mask_model))
        checkpoint.config["model"]["max_detections"] = 100
        checkpoint.config["model"]["roi_heads"]["score_threshold"] = 0.0
        replace(checkpoint, trainer={}).write(model := folder / "masks.pth")
        cv2.imwrite(photo := folder / "photo.jpg", cv2.resize(image, (4000, 3000)))
        used = peak_mb(*COMMAND, "predict", model, photo, "--threshold=0", "--output", folder / "out")
        masks = len(json.loads((folder / "out/predictions.json").read_text()))
        rows.append([f"`predict`, {masks} masks on 4000x3000", used])
        call = f"from d2necks import Predictor; Predictor({str(model)!r})({str(photo)!r}).pred_masks.any()"
        rows.append(["`Predictor`, the same", peak_mb(sys.executable, "-c", call)])
        for frames in (300, 3000):
            video = cv2.VideoWriter(str(folder / "a.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (640, 360))
            for index in range(frames):
                video.write(cv2.resize(image[index % 50 :], (640, 360)))
            video.release()
            used = peak_mb(
                *COMMAND, "predict", args.video_model, folder / "a.mp4", "--output", folder / "out"
            )
            rows.append([f"`predict`, a video of {frames} frames", used])
    print_table(["Work", "Peak MB"], rows)
    print(f"\nd2necks --help: {median(help_seconds() for _ in range(9)):.2f} s")


if __name__ == "__main__":
    main()
