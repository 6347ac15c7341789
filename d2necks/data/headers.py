"""Checking image files without decoding them: their size, their rotation, and that they are whole."""

import os
import stat
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from d2necks.data.problems import FileError, Place

MAX_PIXELS = 300_000_000
MAX_BYTES = 2**31
DAMAGED = "it is damaged, or not an image of 8 or 16 bits"
_HEAD, _TAIL = 4096, 64
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
"""The markers of a JPEG's segments that hold its size."""


class Header(NamedTuple):
    height: int
    width: int
    """As the pixels are stored."""
    orientation: int
    """EXIF's: 1 is upright, and 5 to 8 exchange the sides."""
    ends_well: bool
    """It has its format's last marker. If not, only decoding tells whether it was cut short."""
    fingerprint: int
    """Equal for equal files."""

    def size(self, ignore_exif: bool = False) -> tuple[int, int]:
        turned = self.orientation >= 5 and not ignore_exif
        return (self.width, self.height) if turned else (self.height, self.width)


def _orientation(exif: Image.Exif) -> int:
    value = exif.get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _jpeg(descriptor: int, head: bytes) -> tuple[int, int, int] | None:
    """Pillow also parses a JPEG's tables, which takes ten times as long. None leaves an odd file to it."""
    position, orientation = 2, None
    for _ in range(1000):
        start = head[position : position + 10]
        start = start if len(start) == 10 else os.pread(descriptor, 10, position)
        if len(start) < 10 or start[0] != 0xFF or start[1] == 0xFF:
            break
        if start[1] in _FRAMES:
            height, width = struct.unpack_from(">HH", start, 5)
            return height, width, orientation or 1
        length = start[2] << 8 | start[3]
        if orientation is None and start[1] == 0xE1 and start.endswith(b"Exif\0\0"):
            exif = Image.Exif()
            try:
                exif.load(os.pread(descriptor, length - 2, position + 4))
                orientation = _orientation(exif)
            except (SyntaxError, ValueError, struct.error):
                orientation = 1
        position += length + 2
    return None


def _any_format(file: str | Path) -> tuple[int, int, int]:
    if Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    with Image.open(file) as image:
        # The PNG plugin's own getexif() decodes the whole image.
        orientation = _orientation(Image.Image.getexif(image))
        # The TIFF plugin reports the size after rotation.
        width, height = image.size[::-1] if image.format == "TIFF" and orientation >= 5 else image.size
        return height, width, orientation


def read_header(file: str | Path) -> Header:
    too_large = (
        f"it has over {MAX_PIXELS // 10**6} megapixels or {MAX_BYTES // 2**30} GiB, which are the limits"
    )
    try:
        descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise FileError(Place(file), "it is not a file")
            if status.st_size > MAX_BYTES:
                raise FileError(Place(file), too_large)
            head, tail = (
                os.pread(descriptor, _HEAD, 0),
                os.pread(descriptor, _TAIL, max(0, status.st_size - _TAIL)),
            )
            jpeg = head.startswith(b"\xff\xd8\xff")
            height, width, orientation = (jpeg and _jpeg(descriptor, head)) or _any_format(file)
        finally:
            os.close(descriptor)
    except Image.DecompressionBombError as error:
        raise FileError(Place(file), too_large) from error
    except FileError:
        raise
    except (OSError, ValueError, SyntaxError) as error:
        cause = getattr(error, "strerror", None)
        raise FileError(Place(file), f"it cannot be read: {cause}" if cause else DAMAGED) from error
    if not 0 < height * width <= MAX_PIXELS:
        raise FileError(Place(file), too_large if height * width else DAMAGED)
    ends_well = tail.rstrip(b"\0").endswith(b"\xff\xd9") if jpeg else tail.endswith(b"IEND\xaeB`\x82")
    return Header(height, width, orientation, ends_well, (status.st_size << 32) | zlib.crc32(tail))
