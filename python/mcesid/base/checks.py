"""Checks on arguments and sizes, made before anything large is allocated."""

import math
import os
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.base.machine import usable_memory

MEMORY_VARIABLE = "MCESID_MEMORY_GB"
# Rows given in single precision, or printed to four places, still count as summing to 1.
ROUNDING = 1e-3
LONGEST_HORIZON = 10_000_000
MOST_THREADS = 1024
MOST_PAIRS = 2**31 - 1  # of a state and an action: the kernels index them in 32 bits
# The square of a larger number overflows when summed, and that of its inverse underflows.
LARGEST_AMOUNT = 1e140


def memory_limit() -> float:
    """The most bytes that one result or working table may take."""
    setting = os.environ.get(MEMORY_VARIABLE)
    if setting is None:
        return usable_memory() / 2
    try:
        return float(setting) * 1e9
    except ValueError:
        raise InputError(f"{MEMORY_VARIABLE} is {setting!r}; set it to a number of GB.") from None


def require_memory(size_bytes: float, what: str, remedy: str) -> None:
    limit = memory_limit()
    if size_bytes > limit:
        raise InputError(
            f"{what} needs {min(size_bytes, 1e300) / 1e9:.3g} GB of memory, and the limit is "
            f"{limit / 1e9:.3g} GB (set by {MEMORY_VARIABLE}). {remedy}"
        )


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def whole_number(value: object, name: str, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > most:
        raise InputError(f"{name} is {value:,}, past the limit of {most:,}. Give a smaller one.")
    return int(value)


def checked_lookahead(lookahead: object) -> int | None:
    """None for "auto"."""
    if is_auto(lookahead):
        return None
    return whole_number(lookahead, "lookahead, unless 'auto',", 0, LONGEST_HORIZON)


def number_in(value: object, name: str, low: float, high: float = math.inf) -> float:
    if not isinstance(value, Real) or not low <= float(value) <= high or math.isinf(value):
        span = f"of at least {low:g}" if math.isinf(high) else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be a finite number {span}, not {value!r}.")
    return float(value)


def as_floats(values: Any, name: str) -> Floats:
    """A C-ordered copy in double precision, so that the caller's array stays the caller's."""
    if isinstance(values, np.ndarray | range):
        size = values.size if isinstance(values, np.ndarray) else abs(values.stop - values.start)
        require_memory(8 * size, f"A copy of {name}", "Give a smaller one.")
    try:
        if getattr(values, "dtype", None) in (np.complex64, np.complex128):
            raise TypeError("they are complex")
        return np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None


def require_finite(values: Floats, name: str) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        place = np.unravel_index(int(finite.argmin()), values.shape)
        raise InputError(
            f"{name} has {values[place]} at index {list(map(int, place))}. "
            "Replace it with a finite number."
        )


def require_squarable(values: Floats, name: str) -> None:
    """A variance needs the squares of the values. NaN stands for no value."""
    # From the two extremes, since a reward for every transition may be too large to copy.
    highest = np.fmax.reduce(values, axis=None, initial=0)
    lowest = np.fmin.reduce(values, axis=None, initial=0)
    largest = max(highest, -lowest)
    if largest > LARGEST_AMOUNT:
        raise InputError(
            f"{name} has a number beyond {LARGEST_AMOUNT:g}. Correct it, or change its units."
        )
    if 0 < largest < 1 / LARGEST_AMOUNT:
        raise InputError(f"{name} has only numbers under {1 / LARGEST_AMOUNT:g}. Change its units.")


def one_of(value: object, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value
