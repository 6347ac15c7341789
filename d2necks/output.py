"""Writing files so that a failure loses nothing, and text so that a terminal only shows it."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from d2necks.errors import UserError


def printable(text: str) -> str:
    """File and class names may hold control characters, or ones that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    escaped = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make the folder {folder}: {error.strerror}.") from error


def partial_name(file: Path, suffix: str = "") -> Path:
    """Where a file is while it is written. It is hidden, and short enough whatever the file's name."""
    return file.with_name(f".{file.name[:50]}.partial{suffix}")


@contextmanager
def replacing(file: Path, only_if: Callable[[], bool] = lambda: True) -> Iterator[BinaryIO]:
    """A stream that becomes `file` only once it is whole and on the disk."""
    partial = partial_name(file)
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if only_if():
            partial.replace(file)
    except (OSError, RuntimeError) as error:  # torch.save hides a full disk behind a RuntimeError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise UserError(f"cannot write {file}: {cause.strerror}.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def replacing_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Make these the folder's files. They are all on the disk before any that was there is touched."""
    make_folder(folder)
    staged = folder / ".partial"
    try:
        make_folder(staged)
        for name, content in files.items():
            with replacing(staged / name) as stream:
                stream.write(content)
        for name in files:
            (staged / name).replace(folder / name)
        for old in folder.iterdir():
            if old.name not in files and not old.name.startswith("."):
                old.unlink()
    finally:
        shutil.rmtree(staged, ignore_errors=True)
