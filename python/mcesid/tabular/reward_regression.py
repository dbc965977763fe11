"""Bayesian ridge regression of an amount on a state, an action and a class of arrival.

docs/what-if.md has the model, and cpp/planning/reward_regression.hpp its algebra.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from mcesid.base.arrays import Floats, Ints, ranks_by_count, totals
from mcesid.base.counting import distinct
from mcesid.base.kernels import core
from mcesid.base.tents import Tents
from mcesid.spaces.space import Space

_MOST_KNOTS = 7  # on an ordered column
_MOST_INDICATORS = 64  # of an unordered column, and of the arrivals
_MOST_SLOTS = 256  # actions that have functions of their own
_MOST_FUNCTIONS = 600
_PAIR_VARIANCE = 0.1  # of two columns' joint effect, as a share of one column's
_LEAST_SIGNAL = 0.01  # as a share of the variance
_SHARES_OF_SIGNAL = 1.0, 0.1, 0.01  # that are tried as the random effects' variances
_LEAST_NOISE_A_STEP = 1e-13  # which keeps the normal equations within double precision
EXACT = 1e-14  # a share of the variance that is only rounding


@dataclass(frozen=True)
class Amounts:
    """What some steps paid. A counted step has the mean of those that it stands for."""

    amount: Floats
    count: Floats
    scatter: float  # the squared deviations that were averaged away

    def cell_means(self, cell_of_step: Ints) -> tuple[Floats, Floats]:
        """And their counts."""
        counts = totals(cell_of_step, self.count, 0)
        return totals(cell_of_step, self.count * self.amount, 0) / counts, counts

    def variance_within(self, keys: Ints) -> float | None:
        """Pooled over the steps that share a key. None if no two do."""
        cell_of_step = distinct(keys)[1]
        means, counts = self.cell_means(cell_of_step)
        freedom = (counts - 1).clip(min=0).sum()
        squares = self.scatter + self.count @ (self.amount - means[cell_of_step]) ** 2
        return float(squares / freedom) if freedom >= 1 else None


class _Column(NamedTuple):
    levels: int
    is_ordered: bool


class _SmoothBasis(NamedTuple):
    kernel: "core.TentBasis"
    precision: Floats  # of the prior, for effects of variance 1
    functions_a_slot: int


def _columns_of(states: Space) -> tuple[_Column, ...]:
    if len(states.axes) < len(states.shape):
        return tuple(_Column(levels, True) for levels in states.shape)
    return tuple(_Column(len(axis), axis.is_ordered) for axis in states.axes)


def _tents_and_precision(place: int, column: _Column) -> tuple[Tents, Floats]:
    """Along an ordered column the prior is on ramps, so that it shrinks slopes and not heights."""
    if not column.is_ordered:
        return Tents.at(place, np.arange(column.levels)), np.eye(column.levels)
    knots = min(column.levels, _MOST_KNOTS)
    ramps = (2 * np.tri(knots, knots - 1, -1) - 1) / math.sqrt(knots - 1)
    tents = Tents.at(place, np.linspace(0, knots - 1, column.levels))
    return tents, np.asarray(np.linalg.inv(ramps @ ramps.T + 1))


@functools.lru_cache(maxsize=16)
def _smooth_basis(columns: tuple[_Column, ...], slots: int, is_by_action: bool) -> _SmoothBasis:
    """The columns and then their pairs, for all actions and for each, as far as there is room."""
    singles = [
        _tents_and_precision(place, column)
        for place, column in enumerate(columns)
        if column.levels > 1
        and (column.is_ordered or (len(columns) > 1 and column.levels <= _MOST_INDICATORS))
    ]
    terms: list[list[Tents]] = [[], *([tents] for tents, _ in singles)]
    precisions = [np.ones((1, 1)), *(precision for _, precision in singles)]
    main_size = sum(map(len, precisions))
    pairs = list(itertools.combinations(singles, 2))
    pair_size = sum(first.size * second.size for (first, _), (second, _) in pairs)
    if main_size + pair_size <= _MOST_FUNCTIONS / 2:
        for (first, of_first), (second, of_second) in pairs:
            terms.append([first, second])
            precisions.append(np.kron(of_first, of_second) / _PAIR_VARIANCE)
    size = sum(map(len, precisions))
    widths = [size, main_size] if is_by_action else []
    width = next((width for width in widths if size + slots * width <= _MOST_FUNCTIONS), 1)
    return _SmoothBasis(core.TentBasis(terms), block_diag(*precisions), width)


def arrival_classes(arrivals: Floats) -> Ints:
    """From each one's count. If there are many, the rarest share a class."""
    return ranks_by_count(arrivals).clip(max=_MOST_INDICATORS)


class AmountRegression:
    """The posterior of a step's mean amount, which is its row's part plus its arrival's.

    Attributes:
        of_rows: [S, A].
        of_arrivals: For each class.
        is_noisy: Whether steps that agree in their row and their arrival paid differently.
    """

    def __init__(
        self,
        paid: Amounts,
        rows: Ints,
        arrivals: Ints,
        classes: int,
        states: Space,
        actions: int,
        team: "core.Team",
        is_smooth: bool = True,
        is_by_action: bool = True,
    ) -> None:
        """An arrival is a class, or -1. Unless `is_by_action`, an action only adds a constant."""
        self._team = team
        mean = float(np.average(paid.amount, weights=paid.count))
        centred = paid.amount - mean
        variance = (paid.scatter + paid.count @ centred**2) / paid.count.sum()
        is_constant = variance <= EXACT * mean**2
        self._scale = 0.0 if is_constant else math.sqrt(variance)
        unit = self._scale or math.inf
        standard = Amounts(centred / unit, paid.count, paid.scatter / unit**2)

        keys, self._cell_of_step = distinct(rows * (classes + 1) + arrivals + 1)
        cell_means, cell_counts = standard.cell_means(self._cell_of_step)
        cell_rows, cell_arrivals = np.divmod(keys, classes + 1)
        total = standard.variance_within(arrivals + 1)
        total = 1.0 if total is None else total
        noise = standard.variance_within(self._cell_of_step)
        noise = total / 2 if noise is None else noise
        self.is_noisy = noise > EXACT
        least_noise = _LEAST_NOISE_A_STEP * max(float(paid.count.sum()), 1.0)
        noise = max(noise, least_noise)
        signal = max(total - noise, _LEAST_SIGNAL * total, least_noise)
        # Only amounts with little noise can show that an effect is smaller still.
        variances = [share * signal for share in _SHARES_OF_SIGNAL] + [noise]

        slots = ranks_by_count(totals(rows % actions, paid.count, actions))
        slots[slots >= _MOST_SLOTS] = -1
        columns = _columns_of(states) if is_smooth and total > least_noise else ()
        basis = _smooth_basis(columns, min(actions, _MOST_SLOTS), is_by_action)
        precision = basis.precision * 2 / signal
        precision[0, 0] = 1.0
        self._kernel = core.RewardRegression(
            basis=basis.kernel,
            codes=np.indices(states.shape, dtype=np.int32).reshape(-1, len(states)),
            action_slots=slots.tolist(),
            functions_a_slot=basis.functions_a_slot,
            arrival_classes=classes,
            cells=(cell_rows, cell_arrivals - 1, cell_counts, cell_means),
            basis_precision=precision,
            arrival_precision=max(np.ptp(cell_means), 1.0) ** -2,
            noise=noise,
            state_variances=variances,
            pair_variances=variances if is_by_action else [0.0],
            team=team,
        )
        of_rows, of_arrivals = self._kernel.means(team)
        self.of_rows = mean + self._scale * of_rows
        self.of_arrivals = self._scale * of_arrivals

    def deviations(self) -> Floats:
        """[S, A]: of each row's mean, if it arrives as its logged steps did."""
        return self._scale * self._kernel.deviations(self._team)

    def variance(self, visits: Floats, arrivals: Floats) -> tuple[float, Floats]:
        """Of the total over so many of each, and its derivative in the amount of each step."""
        variance, influences = self._kernel.variance(visits.ravel(), arrivals, self._team)
        return self._scale**2 * variance, influences[self._cell_of_step]
