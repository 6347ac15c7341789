"""A COCO JSON file's entries. Segmentations, which are most of its bytes, are parsed only when needed."""

import codecs
import json
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Raw

from d2necks.data.files import as_text, read_bytes
from d2necks.data.problems import FileError, Place

MAX_BYTES = 2**33


class Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    height: float | None = None
    width: float | None = None


class Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    id: int | str | None = None
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: bool | None = None
    segmentation: Raw = Raw(b"null")


class Category(msgspec.Struct, gc=False):
    id: int | str
    name: str | int
    supercategory: str | int | None = None


class Content(msgspec.Struct):
    images: list[Image]
    categories: list[Category]
    annotations: list[Annotation] | None = None


class _Entries(msgspec.Struct):
    images: list[Raw]
    annotations: list[Raw] | None = None


class CocoFile:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.text = self._parsed = read_bytes(file, MAX_BYTES).removeprefix(codecs.BOM_UTF8)
        try:
            content = self._decode()
        except json.JSONDecodeError as error:
            cause = f"it is not valid JSON: {error.msg}, at column {error.colno}"
            raise FileError(Place(file, error.lineno), cause) from error
        except RecursionError as error:
            raise FileError(Place(file), "its lists and objects are nested too deeply") from error
        except FileError:
            raise
        except ValueError as error:
            raise FileError(Place(file), f"it is not in COCO's form: {error}") from error
        self.images, self.categories = content.images, content.categories
        self.annotations, self.labelled = content.annotations or [], content.annotations is not None

    def _decode(self) -> Content:
        """Not strictly, as some tools write a number as text."""
        try:
            return msgspec.json.decode(self._parsed, type=Content, strict=False)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeDecodeError):
            # Python writes NaN, which is not JSON. Its parser reads that, and gives any other fault's line.
            self._parsed = msgspec.json.encode(json.loads(as_text(self.text, self.file)))
            return msgspec.json.decode(self._parsed, type=Content, strict=False)

    @cached_property
    def _lines(self) -> dict[str, list[int]]:
        """Of each entry. It reads the file again, so it waits for the first problem."""
        if self._parsed is not self.text or b"\n" not in self.text.rstrip():
            return {}
        entries = msgspec.json.decode(self.text, type=_Entries)
        lines: dict[str, list[int]] = {}
        for key in ("images", "annotations"):
            position, line, lines[key] = 0, 1, []
            for entry in getattr(entries, key) or ():
                start = self.text.find(entry, position + 1)
                line += self.text.count(b"\n", position, start)
                position = start
                lines[key].append(line)
        return lines

    def _place(self, key: str, index: int, entry: str) -> Place:
        return Place(self.file, self._lines[key][index] if self._lines else None, entry)

    def image_place(self, index: int) -> Place:
        return self._place("images", index, f"image {self.images[index].id}")

    def annotation_place(self, index: int) -> Place:
        stated = self.annotations[index].id
        return self._place(
            "annotations", index, f"annotation {f'number {index + 1}' if stated is None else stated}"
        )
