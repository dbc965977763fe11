"""The search for one output's low-order plant: its dead times, its order and its noise model."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import chdtrc

from mcesid.base.arrays import Floats, ratio
from mcesid.gaussian.box_jenkins import (
    DIFFERENCE_STEP,
    OutputFit,
    OutputRecord,
    PlantStructure,
    Polynomials,
    fit_output,
)
from mcesid.gaussian.design import MIN_ROWS_PER_COLUMN
from mcesid.gaussian.plant_starts import (
    FEWEST_TAPS,
    DelayLimits,
    conformed,
    noise_starts,
    reordered,
    scanned_start,
    steiglitz_mcbride,
)
from mcesid.gaussian.system import inverse_filtered, poles_of

_MOST_ORDER = 4
_NOISE_ORDERS = (0, 0), (1, 0), (1, 1), (2, 0), (2, 1), (2, 2)
_SCANNED_POLES = np.exp(-1 / np.array([1.0, 4.0, 16.0, 64.0, 256.0]))
# White noise, a wandering level and a smooth trend, each with the orders at which it is refined.
_SCANNED_NOISES = (
    ([[0.0, 0.0], [0.0, 0.0]], (1, 1)),
    ([[0.98, 0.0], [-0.5, 0.0]], (1, 1)),
    ([[2.0, -1.0], [-1.96, 0.9608]], (2, 2)),
)
_BURN_IN_MARGIN = 6  # rows, for the delays and taps that the search may add
_LEAST_IMPROVEMENT = 0.1  # of the deviance
_TIME_CONSTANTS_TO_SETTLE = 3
_UNSETTLED_PENALTY = 15.0  # of the deviance, which chance passes once in 10,000 times
_LEAST_LATE_SHARE = 0.03  # of a step response, that a slow pole must add once the rest is over
_DRIVEN_P = 1e-4  # the level of the test that the inputs drive the slowest mode
_BY_CHANCE = 3.84  # of the deviance, for one parameter at 5%


def search_plant(
    record: OutputRecord, limits: DelayLimits, suggested_delays: Sequence[int] | None
) -> OutputFit | None:
    """The stable or integrating plant with the least BIC, by a greedy search over structures."""
    starts = [
        scanned_start(record, limits, _SCANNED_POLES, np.array(noise), orders)
        for noise, orders in _SCANNED_NOISES
    ]
    longest_delay = max(max(start.structure.delays) for start in starts)
    search = _GreedySearch(record.after_burn_in(longest_delay + _BURN_IN_MARGIN), limits)
    if not search.has_room_for(starts[0].structure):
        return None
    for start in starts:
        search.try_structure(start.structure, [start.polynomials], is_forced=True)
    if search.best is None:
        return None
    # The grid's poles and noises are coarse, and the delay makes up for that.
    refined, orders = search.best.polynomials, search.best.structure.noise_orders
    start = scanned_start(record, limits, refined.plant, refined.noise, orders)
    search.try_structure(start.structure, [start.polynomials])
    search.try_noises()
    if suggested_delays is not None and max(suggested_delays) <= longest_delay + _BURN_IN_MARGIN:
        search.try_order(2, FEWEST_TAPS, tuple(suggested_delays))
    search.descend()
    return search.best_stable()


class _GreedySearch:
    def __init__(self, record: OutputRecord, limits: DelayLimits) -> None:
        self._record = record
        self._limits = limits
        self._fits: dict[PlantStructure, OutputFit] = {}
        self.best: OutputFit | None = None

    @property
    def _current(self) -> OutputFit:
        assert self.best is not None
        return self.best

    def _size(self, structure: PlantStructure) -> int:
        per_segment = structure.has_trend + (0 if structure.starts_at_rest else structure.order)
        fitted = len(self._record.free_directions(structure))
        return fitted + per_segment * self._record.scored_segments

    def has_room_for(self, structure: PlantStructure) -> bool:
        return MIN_ROWS_PER_COLUMN * self._size(structure) <= len(self._record.scored_rows)

    def _penalty(self, structure: PlantStructure) -> float:
        penalty = self._size(structure) * math.log(len(self._record.scored_rows))
        return penalty + self._limits.selection_penalty(structure.delays)

    def _bic(self, fit: OutputFit | None) -> float:
        if fit is None or math.isinf(fit.deviance):
            return math.inf
        # That the plant or the noise never settles takes strong evidence, for slow noise mimics it.
        unsettled_parts = _has_slow_pole(self._record, fit) + fit.structure.has_trend
        return fit.deviance + self._penalty(fit.structure) + _UNSETTLED_PENALTY * unsettled_parts

    def try_structure(
        self, structure: PlantStructure, starts: Sequence[Polynomials], is_forced: bool = False
    ) -> bool:
        """Whether it became the best. Unless forced, it is tried once and may be given up."""
        if not self._limits.allow(structure.delays) or not self.has_room_for(structure):
            return False
        if structure in self._fits and not is_forced:
            return False
        to_beat = math.inf if is_forced else self._bic(self.best) - self._penalty(structure)
        parameters = np.array([conformed(start, structure).packed() for start in starts])
        fit = fit_output(self._record, structure, parameters, to_beat)
        is_best = self._bic(fit) < self._bic(self.best)
        if _only_drifts(self._record, fit) or (
            is_best and not _drives_slowest_mode(self._record, fit)
        ):
            fit = replace(fit, deviance=math.inf)
        if self._bic(fit) <= self._bic(self._fits.get(structure)):
            self._fits[structure] = fit
        if self._bic(fit) < self._bic(self.best) - _LEAST_IMPROVEMENT:
            self.best = fit
        return self.best is fit

    def _try_change(self, **changes: object) -> bool:
        fit = self._current
        return self.try_structure(replace(fit.structure, **changes), [fit.polynomials])  # type: ignore[arg-type]

    def _delays_with(self, index: int, delay: int) -> tuple[int, ...]:
        delays = self._current.structure.delays
        return (*delays[:index], delay, *delays[index + 1 :])

    def _try_delays(self) -> None:
        for index, shift in product(range(len(self._limits.ranges)), (-1, 1)):
            while self._try_change(
                delays=self._delays_with(index, self._current.structure.delays[index] + shift)
            ):
                pass
            self._try_change(delays=self._delays_with(index, self._limits.undelayed(index)))

    def try_noises(self) -> None:
        # An integrator's offset is a trend already, and a step's response could pass for one.
        if not (self._current.structure.integrates or self._record.is_step_test):
            self._try_noise_orders((1, 1), not self._current.structure.has_trend)
        for orders in _NOISE_ORDERS:
            # Two poles of the noise can make a trend themselves.
            self._try_noise_orders(orders, self._current.structure.has_trend and orders[0] < 2)

    def _try_noise_orders(self, orders: tuple[int, int], has_trend: bool) -> None:
        fit = self._current
        starts = [replace(fit.polynomials, noise=noise) for noise in noise_starts(fit.polynomials)]
        structure = replace(fit.structure, noise_orders=orders, has_trend=has_trend)
        # The richest noise has several optima, so it is worth starting afresh.
        self.try_structure(structure, starts, is_forced=orders == _NOISE_ORDERS[-1])

    def try_order(self, order: int, taps: int, delays: tuple[int, ...]) -> None:
        """From the present plant with a pole more or fewer, and from a linear estimate."""
        fit = self._current
        structure = replace(fit.structure, order=order, taps=taps, delays=delays, integrates=False)
        if structure in self._fits or not self._limits.allow(delays):
            return
        self.try_structure(structure, list(reordered(fit.polynomials, order)))
        with suppress(np.linalg.LinAlgError):
            start = steiglitz_mcbride(self._record, structure, fit.polynomials)
            self.try_structure(structure, [start], is_forced=True)

    def _try_orders(self) -> None:
        """A pole more, also with a zero so that an input may escape it; and then a pole fewer."""
        structure = self._current.structure
        order, taps, delays = structure.order, structure.taps, structure.delays
        if order < _MOST_ORDER:
            self.try_order(order + 1, taps, delays)
            self.try_order(order + 1, taps + 1, delays)
        if order > 1 and self._current.structure.order == order:
            self.try_order(order - 1, min(taps, order), delays)

    def _try_taps(self) -> None:
        structure = self._current.structure
        order, taps, delays = structure.order, structure.taps, structure.delays
        if taps <= order:
            self._try_change(taps=taps + 1)
            self._try_change(taps=taps + 1, delays=tuple(delay - 1 for delay in delays))
        structure, numerators = self._current.structure, self._current.polynomials.numerators
        if structure.taps > FEWEST_TAPS:  # each input gives up the smaller of its two ends
            drops_first = np.abs(numerators[:, 0]) < np.abs(numerators[:, -1])
            later = np.add(structure.delays, drops_first).tolist()
            self._try_change(taps=structure.taps - 1, delays=tuple(later))

    def _try_constraints(self) -> None:
        # That the logs cannot rule an integrator out is not enough, for they may say little.
        if _has_slow_pole(self._record, self._current):
            self._try_change(
                integrates=not self._current.structure.integrates,
                starts_at_rest=False,
                has_trend=False,
            )
        structure = self._current.structure
        if self._record.is_step_test and not structure.integrates:
            self._try_change(starts_at_rest=not structure.starts_at_rest)

    def descend(self) -> None:
        """Until no neighbouring structure is better."""
        last = None
        while self.best is not last:
            last = self.best
            # A drift must find its place in the noise before a slow pole can claim it.
            self.try_noises()
            self._try_delays()
            self._try_orders()
            self._try_taps()
            self._try_constraints()

    def best_stable(self) -> OutputFit | None:
        stable = [fit for fit in self._fits.values() if fit.is_stable]
        best = min(stable, key=self._bic, default=None)
        if best is None or math.isinf(best.deviance):
            return None
        for index in range(len(self._limits.ranges)):
            best = self._without_idle_first_tap(best, index)
        return best

    def _without_idle_first_tap(self, fit: OutputFit, index: int) -> OutputFit:
        """A dead time of whole samples fits as well with its tap first as with it second."""
        polynomials, delays = fit.polynomials, list(fit.structure.delays)
        delays[index] += 1
        first, second = np.abs(polynomials.numerators[index, :2])
        if first >= second or not self._limits.allow(delays):
            return fit
        structure = replace(fit.structure, delays=tuple(delays))
        later = fit_output(self._record, structure, fit.parameters[None])
        return later if later.deviance < fit.deviance + _BY_CHANCE and later.is_stable else fit


def _has_slow_pole(record: OutputRecord, fit: OutputFit) -> bool:
    """Whether the plant would hardly settle within the logs."""
    return bool(abs(fit.poles[0]) > 1 - _TIME_CONSTANTS_TO_SETTLE / record.lengths.max())


def _only_drifts(record: OutputRecord, fit: OutputFit) -> bool:
    """Whether it has a slow pole that adds next to nothing to any step response."""
    if fit.structure.order == 1 or math.isinf(fit.deviance) or not _has_slow_pole(record, fit):
        return False
    rows = int(record.lengths.max())
    # Under a unit step, each input's drive is the sum of the taps that the step has reached.
    last_tap = np.arange(rows).clip(max=fit.structure.taps - 1)
    drives = fit.polynomials.numerators.cumsum(axis=1).T[last_tap]
    responses = inverse_filtered(drives, fit.polynomials.plant)
    late_changes = np.ptp(responses[rows // 5 :], axis=0)
    return bool((late_changes < _LEAST_LATE_SHARE * np.abs(responses).max(axis=0)).all())


def _drives_slowest_mode(record: OutputRecord, fit: OutputFit) -> bool:
    """Wald's test that zeros do not cancel the slowest pole.

    If they do, the pole only follows a drift, which is the noise model's job and would leave the
    gain unknown.
    """
    structure = fit.structure
    is_simplest = structure.order == 1 and not structure.integrates
    if is_simplest or fit.poles[0].imag:
        return True
    directions = record.free_directions(structure)

    def numerators_at_pole(parameters: Floats) -> Floats:
        polynomials = Polynomials.unpacked(parameters, structure)
        pole = poles_of(polynomials.plant)[0].real
        return np.asarray(polynomials.numerators @ pole ** np.arange(structure.taps)[::-1])

    values = numerators_at_pole(fit.parameters)
    nudged = np.array(
        [numerators_at_pole(fit.parameters + nudge) for nudge in DIFFERENCE_STEP * directions]
    )
    gradients = (nudged - values) / DIFFERENCE_STEP
    errors, jacobian = record.linearised(structure, fit.parameters, directions)
    scale = np.linalg.norm(jacobian, axis=1)[:, None] + np.finfo(float).tiny
    if not np.isfinite(scale).all():
        return False
    influences = np.linalg.lstsq(jacobian / scale, gradients / scale)[0]
    variances = errors.var() * (influences**2).sum(axis=0)
    return bool(chdtrc(len(values), ratio(values**2, variances).sum()) < _DRIVEN_P)
