"""Opening a file that may be compressed, and telling its format by its suffix."""

import bz2
import gzip
import lzma
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, BinaryIO

from mcesid.base.errors import InputError, listing
from mcesid.base.extras import MissingExtraError
from mcesid.base.files import PathLike

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
COMPRESSED_SUFFIXES = (*_OPENERS, ".zip")


def format_suffix(path: PathLike) -> str:
    """In lower case, and before any suffix of compression."""
    name = PurePath(os.fspath(path).lower())
    return name.with_suffix("").suffix if name.suffix in COMPRESSED_SUFFIXES else name.suffix


def _only_member(archive: zipfile.ZipFile) -> str:
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not PurePath(name).name.startswith(".")
    ]
    if len(names) != 1:
        raise InputError(f"{archive.filename} holds {listing(names) or 'no file'}. Give one table.")
    return names[0]


@contextmanager
def opened(path: PathLike) -> Iterator[tuple[BinaryIO, str]]:
    """A file's uncompressed bytes and its format's suffix. Any error names the file."""
    suffix = PurePath(path).suffix.lower()
    try:
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive, archive.open(_only_member(archive)) as member:
                yield member, format_suffix(member.name)  # type: ignore[misc]
        else:
            with _OPENERS.get(suffix, open)(path, "rb") as stream:
                yield stream, format_suffix(path)
    except (InputError, MissingExtraError, MemoryError):
        raise
    except Exception as error:  # damage can surface as any kind
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}. Check the path and the file.") from error
