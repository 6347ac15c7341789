"""Reading label files, and following the paths that they hold."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from d2necks.errors import UserError


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}.") from error


def class_name(written: object) -> str:
    """One spelling for names that look the same: macOS writes an accent as a character of its own."""
    return " ".join(unicodedata.normalize("NFC", str(written)).split())


def tails(written: str) -> Iterator[str]:
    """A path as written, then without one more leading folder each time: it may be another computer's."""
    parts = PurePosixPath(written.replace("\\", "/")).parts
    return (str(PurePosixPath(*parts[start:])) for start in range(len(parts) or 1))
