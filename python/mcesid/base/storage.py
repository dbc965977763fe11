"""The model file: a zip of one JSON manifest and plain .npy arrays.

Only dataclasses marked `saved` are written or rebuilt, so a file can name no code. Their tags and
field names are the format: changing one needs a new FORMAT_VERSION, a migration and a fixture.
"""

import dataclasses
import json
import math
import os
import secrets
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from scipy import sparse

from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError

FORMAT_NAME = "mcesid-model"
FORMAT_VERSION = 1
_MANIFEST = "manifest.json"

PathLike = str | os.PathLike[str]
T = TypeVar("T")

_classes: dict[str, type] = {}
_tags: dict[type, str] = {}


class Fields:
    """Pickles and copies a dataclass by its fields alone, leaving cached kernel objects behind."""

    def __getstate__(self) -> dict[str, Any]:
        return _fields_of(self)


def _fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def saved(tag: str) -> Callable[[type[T]], type[T]]:
    def register(cls: type[T]) -> type[T]:
        _classes[tag], _tags[cls] = cls, tag
        return cls

    return register


def _encode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item, archive) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), archive)}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, dict):
        return {"dict": _encode([list(pair) for pair in value.items()], archive)}
    if isinstance(value, np.ndarray):
        name = f"{len(archive.filelist)}.npy"
        with archive.open(name, "w", force_zip64=True) as member:
            np.save(member, value, allow_pickle=False)
        return {"array": name}
    if sparse.issparse(value):
        matrix = sparse.csr_array(value)
        parts = [matrix.data, matrix.indices, matrix.indptr, matrix.shape]
        return {"csr": _encode(parts, archive)}
    fields = {name: _encode(item, archive) for name, item in _fields_of(value).items()}
    return {"class": _tags[type(value)], "fields": fields}


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case list():
            return [_decode(item, archive) for item in value]
        case {"tuple": items}:
            return tuple(_decode(items, archive))
        case {"range": bounds}:
            return range(*bounds)
        case {"dict": pairs}:
            return dict(_decode(pairs, archive))
        case {"array": name}:
            with archive.open(name) as member:
                np.lib.format.read_magic(member)
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                if (
                    dtype.kind not in "biuf"
                    or math.prod(shape) * dtype.itemsize > archive.getinfo(name).file_size
                ):
                    raise ValueError(f"{name} does not hold the numbers that it declares")
                member.seek(0)
                return np.lib.format.read_array(member, allow_pickle=False)
        case {"csr": parts}:
            data, indices, starts, shape = _decode(parts, archive)
            matrix = sparse.csr_array((data, indices, starts), shape=shape)
            matrix.check_format()
            return matrix
        case {"class": tag, "fields": dict(fields)}:
            return _classes[tag](**{name: _decode(item, archive) for name, item in fields.items()})
        case dict():
            raise ValueError("unknown kind of value")
    return value


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A stream that replaces the file only once the whole of the new one is on disk."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".mcesid-{secrets.token_hex(8)}.part"
    try:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        if draft.exists():
            draft.unlink()


def write(content: object, path: PathLike) -> None:
    with (
        replacing(path) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        manifest = {"format": FORMAT_NAME, "version": FORMAT_VERSION}
        manifest["content"] = _encode(content, archive)
        archive.writestr(_MANIFEST, json.dumps(manifest))


# A manifest is parsed into Python objects, which take many times its length.
_BYTES_A_MANIFEST_BYTE = 20


def read(path: PathLike, check: Callable[[Any], T]) -> T:
    """`check` makes the content into a model, and raises if it is not a whole one."""
    try:
        stream = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Check the path.") from error
    try:
        with stream, zipfile.ZipFile(stream) as archive:
            size = sum(member.file_size for member in archive.infolist())
            size += _BYTES_A_MANIFEST_BYTE * archive.getinfo(_MANIFEST).file_size
            require_memory(size, f"Unpacking {path}", "Raise the limit if you trust the file.")
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] != FORMAT_NAME:
                raise ValueError("another program's manifest")
            if manifest["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {manifest['version']}, newer than the "
                    f"{FORMAT_VERSION} that this release reads. Upgrade mcesid."
                )
            try:
                return check(_decode(manifest["content"], archive))
            except InputError as error:
                raise ValueError(error) from error
    except InputError:
        raise
    except Exception as error:  # damage can surface as any kind
        raise InputError(
            f"{path} is not an mcesid model, or is damaged or truncated ({error}). "
            "Give a whole file written by model.save or `mcesid fit`."
        ) from error
