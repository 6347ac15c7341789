"""The Pascal VOC format: for each image, an XML file of boxes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from d2necks.data.dataset import Dataset, Split
from d2necks.data.draft import FOR_BOXES, Draft, Labelled, Reading
from d2necks.data.files import MAX_TEXT_BYTES, Disk, class_name, fold, read_bytes
from d2necks.data.images import was_drawn
from d2necks.data.problems import FileError, Place
from d2necks.data.splitting import read_lists, split_of
from d2necks.errors import UserError

MAX_DEPTH = 100
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class VocSource:
    """A split's XML files, and the images among which theirs are."""

    files: Sequence[Path]
    images: Sequence[Path]


def parse(file: Path) -> Element:
    """Each element's line is its attribute "line"."""
    builder, parser, depth = TreeBuilder(), expat.ParserCreate(), 0

    def refuse(cause: str) -> None:
        raise FileError(Place(file, parser.CurrentLineNumber), cause)

    def start(tag: str, _: object) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_DEPTH:
            refuse(f"its elements are nested over {MAX_DEPTH} deep")
        builder.start(tag.lower(), {"line": str(parser.CurrentLineNumber)})

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.lower())

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = (
        start,
        end,
        builder.data,
    )
    parser.EntityDeclHandler = lambda *_: refuse("it declares an entity, which a label file does not need")
    try:
        parser.Parse(read_bytes(file, MAX_TEXT_BYTES // 8), True)
    except FileError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        cause = expat.ErrorString(error.code) if isinstance(error, expat.ExpatError) else error
        refuse(f"it is not valid XML: {cause}")
    root = builder.close()
    if root.tag != "annotation":
        refuse(f"it is not Pascal VOC: it holds <{root.tag}>, not <annotation>")
    return root


def is_voc(file: Path) -> bool:
    """Other programs leave XML files beside images too. One with no tag may be a damaged label file."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        tag = re.search(rb"<(\w+)", stream.read(4096))
    return tag is None or tag[1].lower() == b"annotation"


def lists_of(root: Path, files: Sequence[Path]) -> dict[Path, dict[str, set[str]]]:
    """For each file, the lists in the nearest `ImageSets/Main` above it."""
    disk = Disk()

    @cache
    def nearest(folder: Path) -> dict[str, set[str]]:
        found = disk.find(folder, "ImageSets/Main")
        return read_lists(Path(found)) if found else {} if folder == root else nearest(folder.parent)

    return {file: nearest(file.parent) for file in files}


def warn_of_unlabelled(files: Sequence[Path], images: Sequence[Path], reading: Reading) -> None:
    stems = {fold(file.stem) for file in files}
    for image in images:
        if fold(image.stem) not in stems and not was_drawn(image):
            reading.problems.warning("no XML file has this image's name, so it may be left out", Place(image))


def read_voc(train: VocSource, val: VocSource, known: Iterable[str], reading: Reading) -> Dataset:
    """The classes are the `known` ones, or else all that are named, in alphabetical order."""
    if reading.masks:
        raise UserError(f"the model learns masks, but Pascal VOC's XML has boxes: {FOR_BOXES}.")
    parsed = [_parse_all(source.files, reading) for source in (train, val)]
    names = {_name(x) for roots in parsed for root in roots.values() for x in root.findall("object")}
    classes = list(known) or sorted(names - {""})
    positions = {name: index for index, name in enumerate(classes)}
    splits = [
        _read_split(roots, s.images, positions, reading)
        for roots, s in zip(parsed, (train, val), strict=True)
    ]
    return Dataset("VOC", classes, list(range(1, len(classes) + 1)), splits[0], splits[1])


def _parse_all(files: Sequence[Path], reading: Reading) -> dict[Path, Element]:
    roots = {}
    for file in files:
        try:
            roots[file] = parse(file)
        except FileError as error:
            reading.problems.error(error.cause, error.place)
    return roots


def _name(element: Element) -> str:
    return class_name(element.findtext("name", ""))


def _find_image(file: Path, root: Element, by_stem: dict[str, list[Path]], reading: Reading) -> str | None:
    """By the XML file's own name first, since `filename` goes stale when files are renamed."""
    written = PureWindowsPath(root.findtext("filename", "").strip())
    found = by_stem.get(fold(file.stem)) or by_stem.get(fold(written.stem), [])

    def apart(image: Path) -> tuple[Path, Path]:
        """The two folders, from where they part."""
        shared = os.path.commonpath([image.parent, file.parent])
        return image.parent.relative_to(shared), file.parent.relative_to(shared)

    def nearness(image: Path) -> tuple[bool, int, bool, bool]:
        usual = image.parent == file.parent or "images" in fold(image.parent.name)
        shared = len(set(image.parent.parts) & set(file.parent.parts))
        return (
            len(set(map(split_of, apart(image)))) == 1,
            shared,
            usual,
            fold(image.name) == fold(written.name),
        )

    # Neither another split's image of that name, nor the challenge's picture of its masks.
    found = [
        image
        for image in found
        if len(set(map(split_of, apart(image))) - {None}) < 2
        and not image.parent.name.startswith("Segmentation")
    ]
    best = [image for image in found if nearness(image) == max(map(nearness, found))]
    if len(best) == 1:
        return str(best[0])
    kind = "several images have this file's name" if best else "the image is missing"
    reading.problems.error(kind, Place(file), ", ".join(map(str, best[:3])) or written.name)
    return None


def _number(element: Element, path: str) -> float:
    try:
        return float(element.findtext(path, "nan"))
    except ValueError:
        return float("nan")


def _read_split(
    roots: dict[Path, Element], images: Sequence[Path], classes: dict[str, int], reading: Reading
) -> Split:
    by_stem = defaultdict(list)
    for image in images:
        by_stem[fold(image.stem)].append(image)
    files = list(roots)
    draft = Draft([_find_image(file, root, by_stem, reading) for file, root in roots.items()], reading)
    stated = [[_number(root, f"size/{side}") for side in ("height", "width")] for root in roots.values()]
    draft.check_stated_sizes(np.reshape(stated, (-1, 2)), lambda index: Place(files[index]))
    labelled: list[list[Labelled]] = [[] for _ in files]
    for index, (file, root) in enumerate(roots.items()):
        # The challenge numbers pixels from 1, and includes the last. Labelling tools write the box's edges.
        first_pixel = int(root.findtext("source/database", "").startswith("The VOC20"))
        for element in root.findall("object"):
            place, name = Place(file, int(element.attrib["line"])), _name(element)
            x0, y0, x1, y1 = (_number(element, f"bndbox/{corner}") for corner in _CORNERS)
            x0, y0 = x0 - first_pixel, y0 - first_pixel
            if name not in classes:
                draft.reject(
                    index,
                    "the class is not one that training has" if name else "the object has no name",
                    place,
                    name,
                )
            elif 0 < max(x1, y1) <= 1 and not float(x1).is_integer():
                draft.reject(index, "the box is within 0 to 1, but VOC's boxes are in pixels", place)
            else:
                labelled[index].append(Labelled((x0, y0, x1 - x0, y1 - y0), classes[name], place))
    return draft.of_each(labelled)
