"""A model as a versioned document, which is what files and pickles hold."""

from collections.abc import Callable
from typing import Any, TypeVar

from mcesid.base.errors import InputError, listing
from mcesid.base.files import PathLike, replacing
from mcesid.factored.model_data import FactoredData
from mcesid.formats import version1
from mcesid.formats.archive import read_archive, write_archive
from mcesid.formats.common import Document
from mcesid.formats.discrete import read_discrete, required_by, write_discrete
from mcesid.formats.factored import read_factored, write_factored
from mcesid.formats.gaussian import read_gaussian, write_gaussian
from mcesid.gaussian.model_data import GaussianData
from mcesid.tabular.model_data import ModelData

FORMAT_NAME = "mcesid-model"
FORMAT_VERSION = 2
# Optional fields that change a model's answers. A document lists those it has under "requires".
_UNDERSTOOD: frozenset[str] = frozenset({"affinity"})

AnyData = ModelData | FactoredData | GaussianData
T = TypeVar("T")

_READERS: dict[str, Callable[[Document], AnyData]] = {
    "discrete": read_discrete,
    "factored": read_factored,
    "gaussian": read_gaussian,
}
_WRITERS: dict[type, tuple[str, Callable[[Any], Document]]] = {
    ModelData: ("discrete", write_discrete),
    FactoredData: ("factored", write_factored),
    GaussianData: ("gaussian", write_gaussian),
}


class _NewerError(InputError):
    """The document is whole, but from a later release."""


def to_document(data: AnyData) -> Document:
    family, write = _WRITERS[type(data)]
    requires = required_by(data) if isinstance(data, ModelData) else []
    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "family": family}
    return header | {"requires": requires, "model": write(data)}


def from_document(document: Document, title: str) -> AnyData:
    if document["format"] != FORMAT_NAME:
        raise ValueError("another program's manifest")
    if document["version"] == 1:
        return _from_version_1(version1.decoded(document["content"]))
    if document["version"] > FORMAT_VERSION:
        raise _NewerError(
            f"{title} has format version {document['version']}, newer than the {FORMAT_VERSION} "
            "that this release reads. Upgrade mcesid."
        )
    if unknown := {document["family"], *document.get("requires", ())} - {*_READERS, *_UNDERSTOOD}:
        raise _NewerError(
            f"{title} needs {listing(unknown)}, which this release lacks. Upgrade mcesid."
        )
    return _READERS[document["family"]](document["model"])


def _from_version_1(old: Any) -> AnyData:
    family, model = version1.migrated(old)
    return _READERS[family](model)


def from_pickled(state: Document | tuple[None, dict[str, Any]]) -> Any:
    """From a document, or from the slots that release 0.1.0 pickled."""
    if isinstance(state, tuple):
        return _from_version_1(state[1]["_parts"])
    return from_document(state, "The pickle")


def save(data: AnyData, path: PathLike) -> None:
    with replacing(path) as stream:
        write_archive(to_document(data), stream)


def open_model(path: PathLike, check: Callable[[AnyData], T]) -> T:
    """`check` makes the content into a model, and raises if it is not a whole one."""
    try:
        stream = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Check the path.") from error
    document = None
    try:
        with stream:
            document = read_archive(stream, str(path))
        return check(from_document(document, str(path)))
    except Exception as error:  # damage can surface as any kind
        is_too_large = document is None and isinstance(error, InputError)
        if is_too_large or isinstance(error, _NewerError | MemoryError):
            raise
        raise InputError(
            f"{path} is not an mcesid model, or is damaged or truncated ({error}). "
            "Give a whole file written by model.save or `mcesid fit`."
        ) from error
