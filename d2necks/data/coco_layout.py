"""Which of a folder's JSON files are its COCO annotations, and where their images may be."""

from pathlib import Path

from d2necks.data.coco import CocoSource
from d2necks.data.files import MIB, Disk
from d2necks.data.problems import Problems
from d2necks.data.splitting import scoring_test, split_of
from d2necks.errors import UserError, some

# Beside its instances, COCO has these, and labels that it keeps secret.
_NOT_BOXES = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", ".")


def json_files(root: Path) -> list[Path]:
    patterns = [f"{folder}*.[jJ][sS][oO][nN]" for folder in ("", "*/", "*/[aA]nnotations/")]
    return sorted(f for pattern in patterns for f in root.glob(pattern) if not f.name.startswith(_NOT_BOXES))


def may_be_coco(file: Path) -> bool:
    """Other tools, and this one, leave JSON files of their own beside the labels."""
    if not file.is_file() or file.name in ("metrics.json", "predictions.json"):
        return False
    return file.stat().st_size > MIB or all(
        key in file.read_bytes() for key in (b'"images"', b'"categories"')
    )


def coco_sources(
    root: Path,
    found: list[Path],
    jsons: tuple[str, str],
    images: tuple[str, str],
    val_only: bool,
    problems: Problems,
) -> tuple[CocoSource | None, CocoSource | None]:
    """Train and val. `jsons` and `images` are those that the user named, if any."""
    val = root / jsons[1] if jsons[1] else _pick(root, found, "val")
    tests = [file for file in found if split_of(file.relative_to(root)) == "test"]
    if val_only and not val and not jsons[0] and len(tests) == 1 < len(found):
        (val,) = scoring_test(tests, root, problems)
    if val and val_only:
        return None, _source(root, val, images[1])
    train = root / jsons[0] if jsons[0] else _pick(root, found, "train")
    if train is None:
        others = [file for file in found if file != val and (file not in tests or len(found) == 1)]
        if len(others) != 1:
            raise UserError(
                f"{root} has no COCO JSON that is plainly the one to use (it has "
                f"{some(file.relative_to(root) for file in found) or 'none'}). "
                f"Name the file with data.{'val' if val_only else 'train'}_json."
            )
        train = others[0]
    apart = val and (val != train or jsons[1])
    return _source(root, train, images[0]), _source(root, val, images[1]) if val and apart else None


def _pick(root: Path, files: list[Path], split: str) -> Path | None:
    """The file with the split's name in its path."""
    named = [file for file in files if split_of(file.relative_to(root)) == split]
    if len(named) > 1:
        exact = [file for file in named if file.name == f"instances_{split}2017.json"]
        named = exact or [file for file in named if "trainval" not in file.name.lower()] or named
    if len(named) > 1:
        raise UserError(
            f"{root} has several {split} files: {some(file.relative_to(root) for file in named)}. "
            f"Choose one with data.{split}_json."
        )
    return named[0] if named else None


def _source(root: Path, file: Path, images: str) -> CocoSource:
    if images:
        return CocoSource(file, [root / images])
    names = [file.stem.removeprefix("instances_"), file.stem.rpartition("_")[2].replace("test-dev", "test")]
    names += {"train": ["train"], "val": ["val", "valid", "validation"]}.get(
        split_of(Path(file.name)) or "", []
    )
    places = [
        *(
            (root, form.format(name))
            for name in names
            for form in ("{}", "images/{}", "{}/images", "{}_images")
        ),
        *((base, place) for base in (file.parent, file.parent.parent, root) for place in ("", "images")),
        *((base, place) for base in (file.parent, root) for place in ("data", "JPEGImages")),
    ]
    disk = Disk()
    folders = [
        Path(found)
        for base, place in places
        if base.is_relative_to(root) and (found := disk.find(base, place))
    ]
    return CocoSource(file, [folder for folder in dict.fromkeys(folders) if folder.is_dir()] or [root])
