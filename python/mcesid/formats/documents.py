"""A model as a versioned document, which is what files and pickles hold."""

from collections.abc import Callable, Collection
from typing import TypeVar

from mcesid.base.errors import InputError, listing
from mcesid.base.files import PathLike, replacing
from mcesid.formats import version1
from mcesid.formats.archive import read_archive, write_archive
from mcesid.formats.common import Document

FORMAT_NAME = "mcesid-model"
FORMAT_VERSION = 3
# Optional fields that change a model's answers. A document lists those it has under "requires".
_UNDERSTOOD = frozenset({"affinity", "classes", "start", "unseen"})

Content = TypeVar("Content")


class _NewerError(InputError):
    """The document is whole, but from a later release."""


def with_header(family: str, model: Document, requires: list[str]) -> Document:
    return {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "family": family,
        "requires": requires,
        "model": model,
    }


def opened(document: Document, title: str, families: Collection[str]) -> tuple[str, Document]:
    """The family, and its part of the document in the present version."""
    if document["format"] != FORMAT_NAME:
        raise ValueError("another program's manifest")
    if document["version"] == 1:
        return version1.migrated(version1.decoded(document["content"]))
    if document["version"] > FORMAT_VERSION:
        raise _NewerError(
            f"{title} has format version {document['version']}, newer than the {FORMAT_VERSION} "
            "that this release reads. Upgrade mcesid."
        )
    unknown = {document["family"], *document.get("requires", ())} - {*families, *_UNDERSTOOD}
    if unknown:
        raise _NewerError(
            f"{title} needs {listing(unknown)}, which this release lacks. Upgrade mcesid."
        )
    return document["family"], document["model"]


def write(document: Document, path: PathLike) -> None:
    with replacing(path) as stream:
        write_archive(document, stream)


def read(path: PathLike, restore: Callable[[Document], Content]) -> Content:
    """`restore` makes the document into a model, and raises if it is not a whole one."""
    try:
        stream = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Check the path.") from error
    document = None
    try:
        with stream:
            document = read_archive(stream, str(path))
        return restore(document)
    except Exception as error:  # damage can surface as any kind
        is_too_large = document is None and isinstance(error, InputError)
        if is_too_large or isinstance(error, _NewerError | MemoryError):
            raise
        raise InputError(
            f"{path} is not an mcesid model, or is damaged or truncated ({error}). Give a whole "
            "file written by model.save or `mcesid fit`. If it is a log, name its columns, "
            "starting with --observation."
        ) from error
