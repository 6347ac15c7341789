"""The inputs of a prediction: images and videos, named by paths, folders or globs."""

import glob
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from d2necks.data.files import list_files
from d2necks.data.headers import MAX_PIXELS
from d2necks.data.images import SUFFIXES, read_image
from d2necks.data.problems import FileError, Place
from d2necks.errors import UserError

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"}
DRAWN_VIDEO = ".detections.mp4"
"""A video has no EXIF, so the end of its name shows that d2necks drew it."""


def is_video(file: Path) -> bool:
    return file.suffix.lower() in VIDEO_SUFFIXES


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (links and a "~name" stay)


def _matches(pattern: Path) -> list[Path]:
    """A glob has a * or a ?. The folders that it starts with are taken as written, brackets and all."""
    folder = next(parent for parent in pattern.parents if parent.is_dir())
    rest = str(pattern.relative_to(folder))
    names = glob.glob(rest, root_dir=folder, recursive=True) if {*"*?"} & {*rest} else []  # noqa: PTH207
    return [folder / name for name in sorted(names)]


@contextmanager
def for_opencv(file: Path) -> Iterator[str]:
    """OpenCV takes only UTF-8 names, so any other gets a link."""
    name = str(absolute(file))
    if not any("\ud800" <= character <= "\udfff" for character in name):
        yield name
        return
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, f"video{file.suffix}")).symlink_to(name)
        yield str(link)


def find_media(inputs: Sequence[Path], output: Path | None = None) -> dict[Path, Path]:
    """Each file, under its path from the folder that all the inputs share. Nothing in `output` is taken."""
    files, folders, suffixes = [], [], SUFFIXES | VIDEO_SUFFIXES
    for given in inputs:
        path = absolute(given)
        if output and path.is_relative_to(output):
            raise UserError(f"the input {given} is in the output folder. Choose another --output.")
        matches = [path] if path.exists() else _matches(path)
        if not matches:
            raise UserError(f"there is no image or folder {given}.")
        found = [f for match in matches for f in (list_files(match, suffixes) if match.is_dir() else [match])]
        # The output may be inside an input folder, and hold an earlier call's pictures.
        found = [f for f in found if not (output and f.is_relative_to(output))]
        found = [
            f
            for f in found
            if f == path or (f.suffix.lower() in suffixes and not f.name.endswith(DRAWN_VIDEO))
        ]
        if not found:
            raise UserError(f"{given} holds no images or videos.")
        files += found
        folders += [path] if path.is_dir() else [file.parent for file in found]
    shared = os.path.commonpath(folders)
    return {file.relative_to(shared): file for file in files}


class Frames:
    """An image, or a video's frames one at a time, as RGB (H, W, 3). Iterating may raise `FileError`."""

    def __init__(self, file: Path) -> None:
        self.file, self.count, self.rate = file, 1, 0.0
        if is_video(file):
            capture = self._open()
            self.count = max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
            """What the file states, which may be an estimate."""
            self.rate = capture.get(cv2.CAP_PROP_FPS)

    def _open(self) -> cv2.VideoCapture:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # A damaged file is named below.
        with for_opencv(self.file) as name:
            return cv2.VideoCapture(name, cv2.CAP_FFMPEG)

    def __iter__(self) -> Iterator[np.ndarray]:
        if not is_video(self.file):
            yield read_image(self.file)
            return
        capture, done = self._open(), 0
        if capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
            raise FileError(Place(self.file), f"its frames have over {MAX_PIXELS // 10**6} megapixels")
        while (frame := capture.read()[1]) is not None:
            done += 1
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        if done == 0:
            raise FileError(Place(self.file), "it is damaged, or not a video")
        # AVI counts its frames. MP4 may count a few that it does not show, and the others only estimate.
        slack = {".avi": 0, ".mp4": 3, ".m4v": 3, ".mov": 3}.get(self.file.suffix.lower(), 0.1 * self.count)
        if done < self.count - slack:
            raise FileError(Place(self.file), f"it has only {done} readable of its {self.count} frames")
