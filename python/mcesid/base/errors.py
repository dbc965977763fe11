"""What the package raises and warns."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice


class InputError(ValueError):
    """Something given to the package cannot be used. The message says why, and what to do."""


class InfeasibleError(InputError):
    """It is proved that no system meets the constraints."""


class McesidWarning(UserWarning):
    """The result is usable, but not all that was asked for."""


_held_warnings: ContextVar[list[str] | None] = ContextVar("held warnings", default=None)
# functools stands between a cached property and its caller.
_INTERNAL_MODULES = "mcesid.", "functools"


def warn(message: str) -> None:
    """Warn from the first caller outside the package."""
    held = _held_warnings.get()
    if held is not None:
        held.append(message)
        return
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_INTERNAL_MODULES):
        frame = frame.f_back
        level += 1
    warnings.warn(message, McesidWarning, stacklevel=level)


@contextmanager
def holding_warnings() -> Iterator[list[str]]:
    """Collects this thread's warnings. The standard library's way would take every thread's."""
    messages: list[str] = []
    token = _held_warnings.set(messages)
    try:
        yield messages
    finally:
        _held_warnings.reset(token)


def listing(values: Iterable[object], most: int = 12) -> str:
    shown = [repr(value) for value in islice(values, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")
