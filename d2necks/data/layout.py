"""Working out what a data set's folder holds, and reading it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from d2necks.data import coco_layout, voc, yolo_layout
from d2necks.data.coco import read_coco
from d2necks.data.dataset import Dataset
from d2necks.data.draft import Reading
from d2necks.data.files import Disk, class_name, list_files
from d2necks.data.images import list_images
from d2necks.data.split_checks import check_splits
from d2necks.data.splitting import choose
from d2necks.data.yolo import CLASS_FILES, YoloSource, read_yolo
from d2necks.errors import UserError

LAYOUT_KEYS = tuple(f"{split}_{what}" for what in ("json", "images", "labels") for split in ("train", "val"))
_DESCRIPTIONS = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")


@dataclass
class DataSource:
    """The keys under `data` that say what is read: see docs/data.md. Paths are relative to `root`."""

    root: str = ""
    train_json: str = ""
    val_json: str = ""
    train_images: str = ""
    val_images: str = ""
    train_labels: str = ""
    val_labels: str = ""
    class_names: list[str] = field(default_factory=list)
    crowds: str = ""
    ignore_exif: bool = False
    skip_bad: bool = False

    def __post_init__(self) -> None:
        if self.crowds not in ("", "ignore", "objects"):
            raise UserError(f"data.crowds must be 'ignore' or 'objects', but is {self.crowds!r}.")

    def load(
        self,
        known: Mapping[str, int] | None = None,
        val_only: bool = False,
        masks: bool = False,
        held_out: Sequence[int] = (),
    ) -> Dataset:
        """As `read`, but an error in an image or its labels is refused, unless `skip_bad` is set."""
        reading = Reading(masks, self.ignore_exif, self.crowds)
        refuse = (lambda: None) if self.skip_bad else reading.problems.refuse_errors
        try:
            dataset = self.read(reading, known, val_only, held_out)
        except UserError:
            refuse()  # They may be why too little was left to go on with.
            raise
        refuse()
        return dataset

    def read(
        self,
        reading: Reading,
        known: Mapping[str, int] | None = None,
        val_only: bool = False,
        held_out: Sequence[int] = (),
    ) -> Dataset:
        """`known` is a trained model's classes and their ids, which COCO's and VOC's are matched to by name.

        With `val_only`, one split is read and none is held out: `val`, or `train` if there is no other.
        """
        root = Path(self.root).expanduser()
        if not root.is_dir():
            cause = f"{root} is a file" if root.exists() else f"there is no folder {root}"
            raise UserError(f"data.root: {cause}. Set data.root to your data set's folder.")
        dataset = replace(self._read_format(root, reading, known or {}, val_only), problems=reading.problems)
        dataset = dataset if len(dataset.val) or val_only else dataset.hold_out(held_out)
        check_splits(dataset, root)
        return dataset

    def _read_format(self, root: Path, reading: Reading, known: Mapping[str, int], val_only: bool) -> Dataset:
        disk, given = Disk(), [class_name(name) for name in self.class_names]
        jsons, images = (self.train_json, self.val_json), (self.train_images, self.val_images)
        by_name = known or {name: index for index, name in enumerate(given, 1)}

        def first(*names: str) -> Path | None:
            return next((Path(found) for name in names if (found := disk.find(root, name))), None)

        description = first(*_DESCRIPTIONS)
        if self.train_labels or self.val_labels:
            return self._read_named_folders(root, reading, by_name, given, val_only)
        if description and not any(jsons + images):
            return yolo_layout.read_described(description, given, val_only, reading)
        found = coco_layout.json_files(root)
        likely = list(filter(coco_layout.may_be_coco, found))

        def as_coco(files: list[Path]) -> Dataset:
            sources = coco_layout.coco_sources(root, files, jsons, images, val_only, reading.problems)
            return read_coco(*sources, by_name, reading)

        if likely or any(jsons):
            return as_coco(likely)
        if any(images):
            raise UserError("with no COCO JSON, data.train_images and val_images need data.train_labels too.")
        if len(others := list(filter(yolo_layout.describes_classes, root.glob("[!.]*.y*ml")))) == 1:
            return yolo_layout.read_described(others[0], given, val_only, reading)
        inside = [path for path in root.glob("[!.]*") if path.is_dir()]
        if len(inside) == 1 and (
            Disk().find(inside[0], "data.yaml")
            or any(map(coco_layout.may_be_coco, coco_layout.json_files(inside[0])))
        ):
            return self._read_format(inside[0], reading, known, val_only)  # As an archive unpacks.
        files = list_files(root, {".xml", ".txt"})
        xml = [file for file in files if file.suffix.lower() == ".xml" and voc.is_voc(file)]
        text = sum(file.suffix.lower() == ".txt" for file in files)
        classes = (given or _yolo_classes(root)) if text > len(xml) + 1 or not xml else []
        if classes and not (given and xml):
            return yolo_layout.read_by_folders(root, classes, val_only, reading)
        if xml:
            return _read_voc_folder(root, xml, reading, by_name, val_only)
        if len(found) == 1:  # Reading it says what is wrong with it.
            return as_coco(found)
        raise UserError(
            f"{root} has no labels that can be read: a COCO JSON file, Pascal VOC's XML files, or "
            "YOLO's text files with a data.yaml, a classes.txt or data.class_names."
        )

    def _read_named_folders(
        self, root: Path, reading: Reading, known: Mapping[str, int], given: list[str], val_only: bool
    ) -> Dataset:
        if self.train_json or self.val_json:
            raise UserError(
                "data.train_labels and val_labels are for YOLO and VOC, so they exclude a JSON file."
            )
        train = "" if val_only and self.val_labels else self.train_labels
        if not (train or val_only):
            raise UserError("data.val_labels needs data.train_labels.")
        folders = [
            (root / (images or labels), root / labels) if labels else None
            for images, labels in ((self.train_images, train), (self.val_images, self.val_labels))
        ]
        images = [list_images(pair[0]) if pair else [] for pair in folders]
        for split, pair, found in zip(("train", "val"), folders, images, strict=True):
            if pair and not found:
                raise UserError(
                    f"there are no images in {pair[0]}. Name their folder with data.{split}_images."
                )
        xml = [list_files(pair[1], {".xml"}) if pair else [] for pair in folders]
        if any(xml):
            return voc.read_voc(
                voc.VocSource(xml[0], images[0]), voc.VocSource(xml[1], images[1]), known, reading
            )
        if not (classes := given or _yolo_classes(root)):
            raise UserError(
                f"{root} has no data.yaml or classes.txt. Name the classes with data.class_names."
            )
        descriptions = [yolo_layout.read_description(root / n) for n in _DESCRIPTIONS if (root / n).is_file()]
        keypoints = any("kpt_shape" in description for description in descriptions)
        return read_yolo(
            YoloSource(images[0], folders[0]), YoloSource(images[1], folders[1]), classes, reading, keypoints
        )


def _yolo_classes(root: Path) -> list[str]:
    names = (*_DESCRIPTIONS, *CLASS_FILES)
    files = [
        file for file in list_files(root, {Path(name).suffix for name in names}) if file.name.lower() in names
    ]
    lists = [yolo_layout.classes_in(file) for file in files]
    if different := [file for file, classes in zip(files, lists, strict=True) if classes != lists[0]]:
        raise UserError(f"{files[0]} and {different[0]} list different classes. Make them agree.")
    return lists[0] if lists else []


def _read_voc_folder(
    root: Path, files: list[Path], reading: Reading, known: Mapping[str, int], val_only: bool
) -> Dataset:
    (train, val), images = (
        choose(root, voc.lists_of(root, files), val_only, reading.problems),
        list_images(root),
    )
    voc.warn_of_unlabelled(files, images, reading)
    return voc.read_voc(voc.VocSource(train, images), voc.VocSource(val, images), known, reading)


def load_dataset(root: str | Path, masks: bool = False, **keys: Any) -> Dataset:
    """Both splits. `keys` are those of `DataSource`."""
    return DataSource(str(root), **keys).load(masks=masks)
