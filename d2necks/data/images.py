"""Finding and reading image files. EXIF rotation is applied, as viewers and labelling tools apply it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from d2necks.errors import UserError

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"}


def list_images(folder: Path) -> list[Path]:
    """The images under a folder, in order, without hidden files such as macOS's `._photo.jpg`."""
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.suffix.lower() in SUFFIXES:
            found.append(path)
        elif path.is_dir():
            found += list_images(path)
    return found


def read_image(file: str | Path) -> np.ndarray:
    """RGB (H, W, 3) in uint8."""
    try:
        image = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_COLOR_RGB)
    except OSError as error:
        raise UserError(f"cannot read the image {file}: {error.strerror}.") from error
    except cv2.error:
        image = None
    if image is None:
        raise UserError(f"cannot decode the image {file}: it is damaged, or not an image.")
    return image


def _size(file: str | Path) -> tuple[int, int]:
    try:
        with Image.open(file) as image:
            # The PNG plugin's own getexif() decodes the whole image.
            turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            # The TIFF plugin reports the size after rotation.
            return image.size if turned and image.format != "TIFF" else image.size[::-1]
    except (OSError, Image.DecompressionBombError) as error:
        raise UserError(
            f"cannot read the image {file}: {getattr(error, 'strerror', None) or error}."
        ) from error


def read_sizes(files: Sequence[str | Path]) -> list[tuple[int, int]]:
    """Each image's height and width, from its header. The threads hide a network file system's latency."""
    chunks = [files[start : start + 1000] for start in range(0, len(files), 1000)]
    with ThreadPoolExecutor(8) as pool:
        return list(chain.from_iterable(pool.map(lambda chunk: [_size(file) for file in chunk], chunks)))
