"""Reading image files. EXIF rotation is applied, as viewers and most labelling tools apply it."""

import time
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from d2necks.data.files import list_files, read_bytes
from d2necks.data.headers import DAMAGED, MAX_BYTES, Header, read_header
from d2necks.data.problems import FileError, Place

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"}
SOFTWARE = "d2necks predict"
"""In the EXIF of each picture that d2necks draws."""
_CHUNK = 200


def list_images(folder: Path) -> list[Path]:
    return list_files(folder, SUFFIXES)


def was_drawn(file: Path) -> bool:
    """By d2necks, which may have been asked to put its pictures in a data set's folder."""
    try:
        with Image.open(file) as image:
            return Image.Image.getexif(image).get(ExifTags.Base.Software) == SOFTWARE
    except (OSError, Image.DecompressionBombError):
        return False


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """A 16-bit file often holds a sensor's 12 bits, or only 8. Its top byte alone would then be black."""
    peak = values.max()
    return (values >> (0 if peak < 2**8 else 4 if peak < 2**12 else 8)).astype(np.uint8)


def contiguous(image: np.ndarray) -> np.ndarray:
    """A flip gives a view that runs backwards, which OpenCV copies ten times as fast as NumPy."""
    if image.strides[1] < 0 and image.dtype == np.uint8 and image.shape[2:] in ((), (3,)):
        return cv2.flip(image[:, ::-1], 1)
    return np.ascontiguousarray(image)


def read_image(file: str | Path, ignore_exif: bool = False) -> np.ndarray:
    """RGB (H, W, 3) in uint8."""
    read_header(file)
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | (cv2.IMREAD_IGNORE_ORIENTATION if ignore_exif else 0)
    try:
        image = cv2.imdecode(np.frombuffer(read_bytes(file, MAX_BYTES), np.uint8), flags)
    except cv2.error:
        image = None
    if image is None or image.dtype not in (np.uint8, np.uint16):
        raise FileError(Place(file), DAMAGED)
    return image if image.dtype == np.uint8 else to_8_bits(image)


def _check_chunk(files: Sequence[str]) -> list[Header | FileError]:
    results: list[Header | FileError] = []
    for file in files:
        try:
            header = read_header(file)
            if not header.ends_well:
                read_image(file)
            results.append(header)
        except FileError as error:
            results.append(error)
    return results


def check_images(files: Sequence[str]) -> list[Header | FileError]:
    """Threads hide a disk's latency, but on a fast one they only contend, so they start if it is slow."""
    chunks = [files[start : start + _CHUNK] for start in range(0, len(files), _CHUNK)]
    results: list[Header | FileError] = []
    start = time.monotonic()
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(16) as pool:
        for done, chunk in enumerate(chunks, 1):
            results += _check_chunk(chunk)
            if time.monotonic() - start > 0.5 + 3e-4 * len(results):
                return results + [result for part in pool.map(_check_chunk, chunks[done:]) for result in part]
    return results
