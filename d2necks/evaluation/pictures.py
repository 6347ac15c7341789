"""Saving drawn pictures and videos, never over someone's photo."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from d2necks.data.images import SOFTWARE, was_drawn
from d2necks.data.media import DRAWN_VIDEO, Frames, for_opencv
from d2necks.data.problems import FileError
from d2necks.errors import UserError
from d2necks.output import make_folder, partial_name, replacing


def may_be_replaced(picture: Path) -> bool:
    if picture.name.endswith(DRAWN_VIDEO):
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
    if not file.name.endswith(DRAWN_VIDEO):
        yield partial(save, picture=file)
        return
    unfinished, video, count = partial_name(file, ".mp4"), cv2.VideoWriter(), 0

    def add(drawn: Image.Image) -> None:
        nonlocal count
        if not count:
            make_folder(file.parent)
            speed = round(rate, 2) if 0 < rate < 1000 else 25
            with for_opencv(unfinished) as name:
                if not video.open(name, cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), speed, drawn.size):
                    raise UserError(f"cannot write the video {file}.")
        video.write(cv2.cvtColor(np.asarray(drawn), cv2.COLOR_RGB2BGR))
        count += 1

    def keep() -> None:
        video.release()
        if Frames(unfinished).count < count:  # OpenCV reports no failure to write.
            raise UserError(f"cannot write the video {file}. Is the disk full?")
        unfinished.replace(file)

    try:
        yield add
    except (FileError, KeyboardInterrupt):
        if count:
            keep()
        raise
    else:
        keep()
    finally:
        video.release()
        unfinished.unlink(missing_ok=True)
