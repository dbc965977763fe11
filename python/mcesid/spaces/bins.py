"""Bins of a numeric column. Each includes its lower edge, and the outer ones are open-ended."""

from numbers import Integral
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.checks import as_floats, require_memory, whole_number
from mcesid.base.errors import InputError

_BYTES_A_BIN = 200


def edges_of(name: str, numbers: Floats, bins: Any) -> Floats:
    """`bins` is a count of equal bins, or their edges."""
    if isinstance(bins, Integral):
        count = whole_number(bins, "bins")
        require_memory(count * _BYTES_A_BIN, f"A space of {count:,} bins", "Use fewer.")
        return np.histogram_bin_edges(numbers[~np.isnan(numbers)], count)
    edges = as_floats(bins, "bins")
    if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise InputError(f"bins for {name!r} must be a count or rising edges, not {bins!r}.")
    return edges


def bins_of(numbers: Floats, edges: Floats) -> Ints:
    """Each number's bin, or -1 for NaN."""
    return np.where(np.isnan(numbers), -1, np.digitize(numbers, edges[1:-1]))


def midpoints(edges: Floats) -> Floats:
    """A bin with an infinite edge counts as 2 wide, so its value is 1 inside the other edge."""
    lows = edges[:-1]
    highs = edges[1:]
    lows = np.where(np.isinf(lows), np.nan_to_num(highs, posinf=1.0) - 2, lows)
    highs = np.where(np.isinf(highs), lows + 2, highs)
    return (lows + highs) / 2


def bin_text(edges: Floats, position: int) -> str:
    bin_count = len(edges) - 1
    if bin_count == 1:
        return "any"
    low = f"{edges[position]:.6g}"
    high = f"{edges[position + 1]:.6g}"
    if position == 0:
        return f"under {high}"
    if position == bin_count - 1:
        return f"{low} or more"
    return f"{low} to {high}"
