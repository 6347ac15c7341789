"""Saving drawn pictures and videos, never over someone's photo."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from d2necks.data.images import SOFTWARE, was_drawn
from d2necks.errors import UserError
from d2necks.output import make_folder, replacing

VIDEO_SUFFIX = ".detections.mp4"
"""A video has no EXIF, so its name shows that it was drawn."""


def may_be_replaced(picture: Path) -> bool:
    if picture.name.endswith(VIDEO_SUFFIX):
        return not picture.is_dir()
    return not picture.exists() or was_drawn(picture)


def save(drawn: Image.Image, picture: Path) -> None:
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = SOFTWARE
    make_folder(picture.parent)
    with replacing(picture) as stream:
        kind = "PNG" if picture.suffix.lower() == ".png" else "JPEG"
        drawn.save(stream, kind, quality=90, compress_level=1, exif=exif)


@contextmanager
def writer(file: Path, rate: float) -> Iterator[Callable[[Image.Image], None]]:
    """A function that saves a picture, or adds a frame to a video, which is kept even if it ends early."""
    if not file.name.endswith(VIDEO_SUFFIX):
        yield partial(save, picture=file)
        return
    unfinished, video = file.with_name(f".partial.{file.name}"), cv2.VideoWriter()

    def add(drawn: Image.Image) -> None:
        if not video.isOpened():
            make_folder(file.parent)
            speed = round(rate, 2) if 0 < rate < 1000 else 25
            if not video.open(
                str(unfinished), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), speed, drawn.size
            ):
                raise UserError(f"cannot write the video {file}.")
        video.write(cv2.cvtColor(np.asarray(drawn), cv2.COLOR_RGB2BGR))

    try:
        yield add
    finally:
        if video.isOpened():
            video.release()
            unfinished.replace(file)
