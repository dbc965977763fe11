"""The fit with every moment free, which is least squares at any lookahead; and its lags."""

import math
from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Floats, triangle_of
from mcesid.gaussian.design import Lags, Units, factor, usable_rows
from mcesid.gaussian.signals import Signals

# Both are in working units, where each channel has variance 1.
VARIANCE_FLOOR = 1e-18
_CORRELATION_FLOOR = 1e-10

_MOST_LAGS, _LONGEST_DELAY = 10, 20
_ROWS_A_COLUMN = 4


@dataclass(frozen=True)
class Estimate:
    """In working units."""

    coefficients: Floats  # [outputs, regressors + 1]
    covariance: Floats
    changes: Floats  # [K, outputs or 1, regressors + 1]: independent unit errors' effects


def floored(covariance: Floats) -> Floats:
    """The nearest covariance that can be inverted, or the same array if it can be already."""
    scale = np.sqrt(covariance.diagonal().clip(min=VARIANCE_FLOOR))
    correlation = covariance / scale / scale[:, None]
    np.fill_diagonal(correlation, 1.0)
    values, vectors = np.linalg.eigh(correlation)
    if values[0] >= _CORRELATION_FLOOR and covariance.diagonal().min() >= VARIANCE_FLOOR:
        return covariance
    root = scale[:, None] * vectors * np.sqrt(values.clip(min=_CORRELATION_FLOOR))
    return root @ root.T


def split(root: Floats, lags: Lags, intercept: bool) -> tuple[Floats, Floats]:
    """A factor's columns for u, and for o'."""
    known = np.column_stack([root[:, : lags.regressors], root[:, -1] * intercept])
    return known, root[:, lags.regressors : -1]


def solve(root: Floats, lags: Lags, intercept: bool, samples: float, tolerance: float) -> Estimate:
    """root'root is E[zz']. What the logs do not determine gets the solution of least norm."""
    known, new = split(root, lags, intercept)
    left, values, right = np.linalg.svd(known, full_matrices=False)
    is_kept = values > tolerance * max(values[0], 1.0)
    inverse = right[is_kept].T / values[is_kept]
    coefficients = (inverse @ (left[:, is_kept].T @ new)).T
    errors = new - known @ coefficients.T
    covariance = errors.T @ errors
    spread = np.sqrt(covariance.diagonal() / max(samples - is_kept.sum(), 1.0))
    return Estimate(coefficients, covariance, inverse.T[:, None] * spread[:, None])


def choose_lags(signals: Signals, delay: int | None, intercept: bool, units: Units) -> Lags:
    """The lags, and the delay if that is None, with the best Bayesian information criterion."""
    outputs, inputs = len(signals.channels.outputs), len(signals.channels.inputs)
    first = delay or 0
    rows = usable_rows(signals, Lags(outputs, inputs, 1, 1, first), intercept)
    # All candidates are judged on the same transitions, so long lags must not use up too many.
    least = len(rows) / 2
    for most in range(_MOST_LAGS, 0, -1):
        spare = _LONGEST_DELAY * (most - 1) // (_MOST_LAGS - 1) if delay is None and inputs else 0
        widest = Lags(outputs, inputs, most, most + spare, first)
        rows = signals.departures(widest.memory)
        if len(rows) >= max(least, _ROWS_A_COLUMN * len(widest.channel)):
            break
    root = factor(signals, widest, units, rows) / math.sqrt(signals.weight[rows].sum())
    scores = {}
    for na in range(1, most + 1):
        for skipped in range(spare + 1):
            actions = most * outputs + inputs * skipped + np.arange(inputs * most)
            columns = [*[-1] * intercept, *range(na * outputs), *actions, *range(-1 - outputs, -1)]
            triangle = triangle_of(root[:, columns])
            for nb in range(1, most + 1 if inputs else 2):
                used = intercept + na * outputs + nb * inputs
                errors = triangle[used:, -outputs:]
                cost = used * outputs * math.log(len(rows)) / len(rows)
                scores[na, nb, first + skipped] = (
                    np.linalg.slogdet(floored(errors.T @ errors))[1] + cost
                )
    return Lags(outputs, inputs, *min(scores, key=scores.__getitem__))
