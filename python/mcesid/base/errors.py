"""What the package raises and warns."""

import inspect
import warnings
from collections.abc import Iterable
from itertools import islice


class InputError(ValueError):
    """Something given to the package cannot be used. The message says why, and what to do."""


class InfeasibleError(InputError):
    """It is proved that no system meets the constraints."""


class McesidWarning(UserWarning):
    """The result is usable, but not all that was asked for."""


def warn(message: str) -> None:
    """Warn from the first caller outside the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("mcesid."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, McesidWarning, stacklevel=level)


def listing(values: Iterable[object], most: int = 12) -> str:
    shown = [repr(value) for value in islice(values, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")
