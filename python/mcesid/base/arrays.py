"""Array types, and the few index manipulations that NumPy lacks."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
AnyArray = NDArray[Any]
Matrix = Any  # a NumPy array or a SciPy sparse array

ArrayT = TypeVar("ArrayT", bound=AnyArray)


def starts_of(lengths: AnyArray) -> Ints:
    """Where each of several consecutive segments begins, and where the last ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def segment_ids(lengths: AnyArray) -> Ints:
    """The segment that each item belongs to."""
    return np.repeat(np.arange(len(lengths)), lengths)


def spans(firsts: AnyArray, lengths: AnyArray) -> Ints:
    """The concatenation of range(first, first + length)."""
    starts = starts_of(lengths)
    result: Ints = np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], lengths)
    return result


def segment_positions(lengths: AnyArray) -> Ints:
    """Each item's place in its segment, from 0."""
    return spans(np.zeros_like(lengths), lengths)


def find(sorted_keys: AnyArray, keys: AnyArray) -> Ints:
    """Each key's position, or -1."""
    if len(sorted_keys) == 0:
        return np.full(np.shape(keys), -1)
    positions = np.asarray(np.searchsorted(sorted_keys, keys))
    positions[sorted_keys.take(positions, mode="clip") != keys] = -1
    return positions


def totals(groups: AnyArray, weights: AnyArray, size: int) -> Floats:
    """The sum of the weights in each of at least `size` groups."""
    return np.bincount(groups, weights, size).astype(np.float64, copy=False)


def ranks_by_count(counts: AnyArray) -> Ints:
    """0 for the greatest. Of equal counts, the earlier comes first."""
    return np.argsort(np.argsort(-counts, kind="stable"))


def ratio(numerator: Any, denominator: Any, otherwise: float = 0.0) -> Floats:
    """The quotient where the denominator is positive."""
    out = np.full(np.broadcast_shapes(np.shape(numerator), np.shape(denominator)), otherwise)
    np.divide(numerator, denominator, out=out, where=np.greater(denominator, 0))
    return out


def sum_if_known(parts: Iterable[float | None]) -> float | None:
    total = float(np.array(list(parts), dtype=np.float64).sum())
    return None if np.isnan(total) else total


def read_only(array: ArrayT) -> ArrayT:
    view = array.view()
    view.flags.writeable = False
    return view


def draw(probabilities: Floats, rng: np.random.Generator) -> Ints:
    """A column for each row, sampled in proportion to its entries by the inverse CDF."""
    cumulative = probabilities.cumsum(axis=1)
    thresholds = rng.random(len(cumulative)) * cumulative[:, -1]
    drawn: Ints = (cumulative[:, :-1] <= thresholds[:, None]).sum(axis=1)
    return drawn


def triangle_of(*blocks: Floats) -> Floats:
    """A triangular R with R'R = X'X, where X is the blocks one above another."""
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def shape_of(values: Any) -> tuple[int, ...]:
    """Of anything that a user may give as an array. Ragged lists stop where they stop agreeing."""
    if hasattr(values, "shape"):
        return tuple(values.shape)
    if not isinstance(values, list | tuple | range):
        return ()
    if isinstance(values, range):
        return (len(values),)
    item_shapes = set(map(shape_of, values))
    if len(item_shapes) != 1:
        return (len(values),)
    return (len(values), *item_shapes.pop())
