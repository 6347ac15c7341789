"""Predicting on files and folders, into a folder of results. Nothing is held for longer than one frame."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from detectron2.structures import Instances
from tqdm import tqdm

from d2necks.data.media import DRAWN_VIDEO, Frames, absolute, find_media, is_video
from d2necks.data.problems import FileError
from d2necks.engine.predictor import Predictor
from d2necks.errors import UserError
from d2necks.evaluation import pictures
from d2necks.evaluation.detections import Detections
from d2necks.evaluation.drawing import draw
from d2necks.output import make_folder, printable, replacing

RESULTS = "predictions.json"


def _image_ids(names: Sequence[Path]) -> Iterator[int]:
    """COCO's file names are its ids. Other images, and frames, are numbered from 1."""
    numbers = [int(n.stem) for n in names if n.stem.isdecimal() and len(n.stem) < 16 and not is_video(n)]
    return iter(numbers) if len(set(numbers)) == len(names) else count(1)


def _picture_names(names: Sequence[Path]) -> list[Path]:
    """A JPEG or PNG keeps its name. Any other gains a suffix, as often as it takes to be unique."""
    taken = {name for name in names if name.suffix.lower() in (".jpg", ".jpeg", ".png")}
    kept, drawn = taken.copy(), []
    for name in names:
        if name not in kept:
            suffix = DRAWN_VIDEO if is_video(name) else ".jpg"
            while (name := name.with_name(name.name + suffix)) in taken:
                pass
            taken.add(name)
        drawn.append(name)
    return drawn


class _Results:
    """A JSON list, written as it grows."""

    def __init__(self, stream: BinaryIO, predictor: Predictor) -> None:
        self.stream, self.predictor = stream, predictor
        self.images = self.detections = 0
        stream.write(b"[")

    def add(self, found: Instances, image_id: int, place: dict[str, Any]) -> None:
        records = Detections.of(found).records(image_id, self.predictor.category_ids)
        for record, label in zip(records, found.pred_classes.tolist(), strict=True):
            record |= place | {"category_name": self.predictor.class_names[label]}
        if records:
            self.stream.write(("," * bool(self.detections) + json.dumps(records)[1:-1]).encode())
        self.images, self.detections = self.images + 1, self.detections + len(records)


def predict_files(predictor: Predictor, inputs: Sequence[Path], output: Path, threshold: float) -> int:
    """Write `predictions.json`, and pictures of the detections from `threshold` up.

    An unreadable file is named and skipped. Returns how many were. What was done before a Ctrl-C is kept.
    """
    folder = absolute(output)
    files = find_media(inputs, folder)
    drawings = [folder / name for name in _picture_names(list(files))]
    for drawing, file in zip(drawings, files.values(), strict=True):
        if not pictures.may_be_replaced(drawing) or (drawing.exists() and drawing.samefile(file)):
            raise UserError(f"{drawing} would be overwritten. Choose another --output.")
    make_folder(folder)
    media, ids, skipped = [Frames(file) for file in files.values()], _image_ids(list(files)), 0
    stopped: BaseException | None = None
    with ExitStack() as stack:
        results = _Results(
            stack.enter_context(replacing(folder / RESULTS, only_if=lambda: results.images > 0)), predictor
        )
        bar = stack.enter_context(
            tqdm(total=sum(frames.count for frames in media), unit="image", disable=None)
        )
        try:
            for name, frames, drawing in zip(files, media, drawings, strict=True):
                first = next(ids)
                try:
                    with pictures.writer(drawing, frames.rate) as write:
                        for index, image in enumerate(frames):
                            found = predictor.detect(image)
                            place = {"file_name": name.as_posix()} | (
                                {"frame": index} if is_video(name) else {}
                            )
                            results.add(found, next(ids) if index else first, place)
                            write(draw(image, found[found.scores >= threshold], predictor.class_names))
                            bar.update()
                except FileError as error:
                    tqdm.write(printable(f"error: {error} What cannot be read is skipped."), file=sys.stderr)
                    skipped += 1
        except (KeyboardInterrupt, UserError) as error:
            stopped = error
        results.stream.write(b"]")
    if results.images:
        print(
            printable(
                f"Wrote {results.detections} detections in {results.images} image(s) to {output / RESULTS}"
            )
        )
    if stopped:
        raise stopped
    return skipped
