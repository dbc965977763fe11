"""Sending the package's own objects to another process."""

from dataclasses import fields
from typing import Any


class Fields:
    """Pickles and copies a dataclass by its fields alone, leaving cached kernel objects behind."""

    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
