"""What the models of every family share: they are saved, pickled and copied as documents."""

from typing import Any

from mcesid.api.logs import Logs
from mcesid.api.reading import read_like
from mcesid.base.files import PathLike
from mcesid.formats.common import Document
from mcesid.formats.documents import from_pickled, save, to_document


class SavedModel:
    __slots__ = ("_data",)
    _data: Any

    def save(self, path: PathLike) -> None:
        """Writes the model to a file that `mcesid.load` opens, in this and every later release.

        Args:
            path: Where to write it, by custom with the suffix `.mcesid`.
        """
        save(self._data, path)

    def read_logs(self, path: PathLike, **changes: Any) -> Logs:
        """Another file, read with the columns and bins of the one that the model was fitted to.

        Args:
            path: The file to read.
            **changes: Keywords of `mcesid.read_logs` that differ for this file.
        """
        return read_like(self._data.reading, path, changes)

    def __getstate__(self) -> Document:
        return to_document(self._data)

    def __setstate__(self, state: Any) -> None:
        self._data = from_pickled(state)
