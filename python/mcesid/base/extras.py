"""Packages that only some features need."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module.split('.')[0]} ({error}). Install it with: pip install "
            f"'mcesid[{extra}]'"
        ) from error


class MissingExtraError(ImportError):
    """The message says what to install."""
