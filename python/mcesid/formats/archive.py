"""A tree of JSON values and arrays, as a zip of one manifest and plain .npy files."""

import json
import math
import os
import zipfile
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

from mcesid.base.arrays import AnyArray
from mcesid.base.checks import require_memory

_MANIFEST = "manifest.json"
# A manifest is parsed into Python objects, which take many times its length.
_BYTES_A_MANIFEST_BYTE = 20


def write_archive(tree: Any, stream: BinaryIO) -> None:
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:

        def store_array(value: AnyArray | np.generic) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            name = f"{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, value, allow_pickle=False)
            return {"array": name}

        archive.writestr(_MANIFEST, json.dumps(tree, default=store_array))


def is_archive(path: str) -> bool:
    """Without reading from a pipe, which could not be read again."""
    if not os.path.isfile(path) or not zipfile.is_zipfile(path):
        return False
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return _MANIFEST in archive.namelist()
    return False


def read_archive(stream: BinaryIO, title: str) -> Any:
    with zipfile.ZipFile(stream) as archive:
        size = sum(member.file_size for member in archive.infolist())
        size += _BYTES_A_MANIFEST_BYTE * archive.getinfo(_MANIFEST).file_size
        require_memory(size, f"Unpacking {title}", "Raise the limit if you trust the file.")
        return json.loads(
            archive.read(_MANIFEST),
            object_hook=lambda node: (
                _read_array(archive, node["array"]) if "array" in node else node
            ),
        )


def _read_array(archive: zipfile.ZipFile, name: str) -> AnyArray:
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        size = math.prod(shape) * dtype.itemsize
        if dtype.kind not in "biuf" or size > archive.getinfo(name).file_size:
            raise ValueError(f"{name} does not hold the numbers that it declares")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
