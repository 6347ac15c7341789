"""Saving drawn pictures, never over someone's photo."""

from pathlib import Path

from PIL import ExifTags, Image

from d2necks.output import make_folder, replacing

SOFTWARE = "d2necks predict"
"""In each picture's EXIF. A file without it is someone's own."""


def may_be_replaced(picture: Path) -> bool:
    try:
        with Image.open(picture) as image:
            return image.getexif().get(ExifTags.Base.Software) == SOFTWARE
    except (OSError, Image.DecompressionBombError):
        return not picture.exists()


def save(drawn: Image.Image, picture: Path) -> None:
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = SOFTWARE
    make_folder(picture.parent)
    with replacing(picture) as stream:
        kind = "PNG" if picture.suffix.lower() == ".png" else "JPEG"
        drawn.save(stream, kind, quality=90, compress_level=1, exif=exif)
