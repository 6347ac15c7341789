"""Reading label files, and following the paths that they hold."""

import os
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from d2necks.data.problems import FileError, Place
from d2necks.errors import UserError

MIB = 2**20
MAX_TEXT_BYTES = 32 * MIB
MAX_FOLDER_DEPTH = 32


def read_bytes(file: str | Path, limit: int) -> bytes:
    try:
        path = Path(file)
        size = path.stat().st_size
        if size > limit:
            raise FileError(Place(file), f"it has {size // MIB} MiB, and the limit is {limit // MIB} MiB")
        if not path.is_file():
            raise FileError(Place(file), "it is not a file")
        return path.read_bytes()
    except OSError as error:
        raise FileError(Place(file), f"it cannot be read: {error.strerror}") from error


def as_text(content: bytes, file: Path) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FileError(Place(file, line), "it is not UTF-8 text. Save it as UTF-8") from error


def read_text(file: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return as_text(read_bytes(file, limit), file)


def read_lines(file: Path) -> list[tuple[int, str]]:
    """Those that are not blank, stripped, each with its number."""
    return [(n, line) for n, line in enumerate(map(str.strip, read_text(file).splitlines()), 1) if line]


def class_name(written: object) -> str:
    """One spelling for names that look the same: macOS writes an accent as a character of its own."""
    return " ".join(unicodedata.normalize("NFC", str(written)).split())


def fold(name: str) -> str:
    """One spelling for the file names that Windows or macOS take to be the same."""
    return unicodedata.normalize("NFC", name).casefold()


def tails(written: str) -> Iterator[str]:
    """A path as written, then without one more leading folder each time: it may be another computer's."""
    for form in dict.fromkeys((written, unquote(written).strip())):
        parts = PurePosixPath(form.replace("\\", "/")).parts
        starts = range(max(0, len(parts) - MAX_FOLDER_DEPTH), len(parts) or 1)
        yield from (str(PurePosixPath(*parts[start:])) for start in starts)


def list_files(folder: Path, suffixes: Collection[str], above: tuple[str, ...] = ()) -> list[Path]:
    """At every depth, in order, without hidden files such as macOS's `._photo.jpg`. Links are followed."""
    real = os.path.realpath(folder)
    if real in above:
        return []
    if len(above) > MAX_FOLDER_DEPTH:
        raise UserError(f"{folder} is more than {MAX_FOLDER_DEPTH} folders deep.")
    found = []
    for path in sorted(folder / name for name in names_in(folder) if not name.startswith((".", "__MACOSX"))):
        if path.suffix.lower() in suffixes:
            found.append(path)
        elif path.is_dir():
            found += list_files(path, suffixes, (*above, real))
    return found


def names_in(folder: str | Path) -> list[str]:
    """None, if it is not a folder."""
    try:
        return os.listdir(folder)  # noqa: PTH208 (a Path for each of a million files is slow)
    except PermissionError as error:
        raise FileError(Place(folder), f"it cannot be read: {error.strerror}") from error
    except (OSError, ValueError):
        return []


class Disk:
    """Finds paths whatever their case, as the computer that wrote them may have. Lists each folder once."""

    def __init__(self) -> None:
        self._names: dict[str, set[str]] = {}
        self._folded: dict[str, dict[str, str]] = {}

    def _entry(self, folder: str, name: str) -> str | None:
        if folder not in self._names:
            self._names[folder] = {"..", *names_in(folder)}
        if name in self._names[folder]:
            return name
        if folder not in self._folded:
            self._folded[folder] = {fold(entry): entry for entry in sorted(self._names[folder])}
        return self._folded[folder].get(fold(name))

    def find(self, folder: str | Path, relative: str) -> str | None:
        """`relative` has forward slashes. If it is absolute, it is taken only as it is."""
        if relative.startswith("/"):
            return relative if os.path.exists(relative) else None  # noqa: PTH110 (this one never raises)
        found = str(folder)
        for part in relative.split("/"):
            if part not in ("", "."):
                entry = self._entry(found, part)
                if entry is None:
                    return None
                found = f"{found}/{entry}"
        return found

    def follow(self, folder: str | Path, written: str) -> str | None:
        """A path that a label file holds: see `tails`."""
        found = None if written.startswith("/") else self.find(folder, written)
        return found or next(filter(None, (self.find(folder, tail) for tail in tails(written))), None)
