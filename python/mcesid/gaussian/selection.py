"""Choosing the orders, the delays and the feedthrough."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy.linalg import solve_triangular

from mcesid.base.arrays import Bools, Floats, Ints, triangle_of
from mcesid.base.checks import require_memory
from mcesid.gaussian.design import Lags, Units, factor, usable_rows
from mcesid.gaussian.excitation import RANK_TOLERANCE
from mcesid.gaussian.least_squares import VARIANCE_FLOOR, floored
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import grows, poles_of, run_free

MOST_LAGS = {"simulation": 20, "bic": 10}
_LONGEST_DELAY = 20
_ROWS_A_COLUMN = 4
_ORDERS = 1, 2, 3, 4, 6, 8, 11, 15, 20
_HELD_OUT_SHARE = 1 / 3
_MOST_HELD_OUT = 5000
# Among models that are all right, the best free run leads by a share of about 1 / rows times this.
_CHANCE_LEAD = 20


@dataclass(frozen=True)
class Candidates:
    """Regressions on parts of one wide z. All use the same rows, and one factor serves them all."""

    signals: Signals
    units: Units
    intercept: bool
    widest: Lags
    most: int  # lags of either kind
    delays: range  # to try; empty if they are given
    rows: Ints

    @classmethod
    def of(
        cls, signals: Signals, least: Lags, intercept: bool, limit: int, has_own_delays: bool
    ) -> "Candidates":
        # Long lags must not use up too many transitions.
        fewest = len(usable_rows(signals, least, intercept)) / 2
        for most in range(limit, 0, -1):
            is_free = least.inputs and not has_own_delays
            spare = _LONGEST_DELAY * (most - 1) // (limit - 1) if is_free else 0
            widest = replace(least, na=most, nb=most + spare)
            rows = widest.rows(signals)
            if len(rows) >= max(fewest, _ROWS_A_COLUMN * len(widest.channel)):
                break
        require_memory(
            64 * len(widest.channel) * (len(widest.channel) + _MOST_HELD_OUT),
            f"Choosing among {widest.regressors:,} regressors",
            "Give the lags.",
        )
        delays = range(spare + 1 if spare else 0)
        return cls(signals, Units.of(signals, intercept), intercept, widest, most, delays, rows)

    @cached_property
    def cut(self) -> int:
        """The rows before this one are fitted, and the rest simulated."""
        return len(self.rows) - min(int(len(self.rows) * _HELD_OUT_SHARE), _MOST_HELD_OUT)

    @cached_property
    def early_root(self) -> Floats:
        return factor(self.signals, self.widest, self.units, self.rows[: self.cut])

    @cached_property
    def root(self) -> Floats:
        late = factor(self.signals, self.widest, self.units, self.rows[self.cut :])
        root = triangle_of(self.early_root, late)
        return root / np.linalg.norm(root[:, -1])

    @cached_property
    def _places(self) -> dict[tuple[int, int], int]:
        return {term: place for place, term in enumerate(self.widest.terms)}

    def columns(self, lags: Lags) -> list[int]:
        """The constant, the regressors and then o'."""
        own = [self._places[term] for term in lags.terms]
        return [*[-1] * self.intercept, *own, *range(-1 - lags.outputs, -1)]

    def criteria(self, lags: Lags) -> Iterator[tuple[float, Lags]]:
        """The Bayesian information criterion a row, with each nb up to that of `lags`."""
        triangle, count = triangle_of(self.root[:, self.columns(lags)]), len(self.rows)
        for nb in range(1, lags.nb + 1) if lags.inputs else [1]:
            own = replace(lags, nb=nb)
            used = self.intercept + own.regressors
            errors = triangle[used:, -lags.outputs :]
            cost = used * lags.outputs * math.log(count) / count
            yield float(np.linalg.slogdet(floored(errors.T @ errors))[1]) + cost, own

    def shapes(self) -> list[Lags]:
        """The widest lags, without feedthrough and, where that is allowed, with it."""
        allowed = sorted({False, self.widest.feedthrough})
        return [replace(self.widest, nb=self.most, feedthrough=own) for own in allowed]

    def best_by_criterion(self, options: Iterable[Lags]) -> Lags:
        scores = (score for lags in options for score in self.criteria(lags))
        return min(scores, key=lambda score: score[0])[1]

    def other_delays(self, lags: Lags, index: int) -> list[Lags]:
        """With each delay for one input."""
        own = lags.delays
        return [lags.with_delays([*own[:index], d, *own[index + 1 :]]) for d in self.delays]


def by_criterion(candidates: Candidates) -> Lags:
    """The best at one step, with one delay for all inputs unless they are given."""
    delays: Sequence[int | tuple[int, ...]] = candidates.delays or [candidates.widest.delay]
    return candidates.best_by_criterion(
        replace(shape, na=na, delay=delay)
        for shape, na, delay in product(candidates.shapes(), range(1, candidates.most + 1), delays)
    )


@dataclass(frozen=True)
class Trial:
    """A model of the early rows, and its free run over the late ones."""

    lags: Lags
    autoregression: Floats
    miss: float  # one less the fit, averaged over the outputs

    @cached_property
    def is_stable(self) -> bool:
        return not grows(poles_of(self.autoregression))


@dataclass(frozen=True)
class Simulator:
    candidates: Candidates

    @cached_property
    def _late(self) -> tuple[Floats, Bools]:
        """The wide z of the late rows, with dead rows that keep each run from the one before."""
        own = self.candidates
        rows, channel = own.rows[own.cut :], own.widest.channel
        z = (
            own.widest.gather(own.signals.values, rows) - own.units.centre[channel]
        ) / own.units.scale[channel]
        places = np.cumsum(np.minimum(np.diff(rows, prepend=rows[0]), own.most + 1))
        spaced, is_live = (
            np.zeros((places[-1] + 1, z.shape[1] + 1), order="F"),
            np.zeros(places[-1] + 1, dtype=bool),
        )
        spaced[places, :-1], spaced[places, -1], is_live[places] = z, 1.0, True
        return spaced, is_live

    @cached_property
    def _variation(self) -> Floats:
        z, is_live = self._late
        new = z[is_live, -1 - self.candidates.widest.outputs : -1]
        return len(new) * new.var(axis=0).clip(min=VARIANCE_FLOOR)

    def trials(self, widest: Lags, counts: Iterable[int]) -> Iterator[Trial]:
        """With each of these nb."""
        own, n, (z, is_live) = self.candidates, widest.outputs, self._late
        columns = own.columns(widest)
        # A trace of ridge keeps channels that say nothing from making the triangle singular.
        ridge = RANK_TOLERANCE * math.sqrt(own.cut) * np.eye(len(columns))
        triangle, z = triangle_of(own.early_root[:, columns], ridge), z[:, columns]
        for nb in counts:
            lags = replace(widest, nb=nb)
            used = own.intercept + lags.regressors
            weights = solve_triangular(triangle[:used, :used], triangle[:used, -n:])
            autoregression = weights[own.intercept :][: lags.na * n].T
            with np.errstate(over="ignore", invalid="ignore"):
                gaps = run_free(autoregression[None], z[:, -n:] - z[:, :used] @ weights, is_live)
                miss = float(np.sqrt((gaps**2).sum(axis=0) / self._variation).mean())
            yield Trial(lags, autoregression, miss if math.isfinite(miss) else math.inf)

    def trial(self, lags: Lags) -> Trial:
        return next(self.trials(lags, [lags.nb]))


def _criterion_start(candidates: Candidates) -> Lags:
    """The best at one step, found a choice at a time, with a delay for each input."""
    best, shapes, orders = (
        candidates.best_by_criterion,
        candidates.shapes(),
        range(1, candidates.most + 1),
    )
    lags = best(replace(shape, na=na) for shape in shapes for na in orders)
    for _ in range(2 if candidates.delays else 0):
        lags = best(
            replace(shape, na=lags.na, delay=delay)
            for shape in shapes
            for delay in candidates.delays
        )
        lags = best(replace(lags, na=na, nb=candidates.most) for na in orders)
    for index in range(lags.inputs if lags.inputs > 1 and candidates.delays else 0):
        lags = best([lags, *candidates.other_delays(replace(lags, nb=candidates.most), index)])
    return lags


def by_simulation(candidates: Candidates) -> tuple[Trial, Simulator]:
    """The best free run over the late rows. The criterion's choice stands unless it is beaten."""
    simulator, most = Simulator(candidates), candidates.most
    standing = simulator.trial(_criterion_start(candidates))
    held_out = len(candidates.rows) - candidates.cut
    if not standing.lags.inputs or held_out <= _CHANCE_LEAD:
        return standing, simulator  # with no input, a free run only decays
    margin = 1 - _CHANCE_LEAD / held_out

    def best(trials: Iterable[Trial]) -> Trial:
        """An unstable model must beat the best stable one by more than chance."""
        ranked = sorted(trials, key=lambda trial: trial.miss)
        close = (trial for trial in ranked if trial.miss * margin <= ranked[0].miss)
        return next((trial for trial in close if trial.is_stable), ranked[0])

    orders, every = [order for order in _ORDERS if order < most] + [most], range(1, most + 1)
    found = best(
        trial
        for shape, na in product(candidates.shapes(), orders)
        for trial in simulator.trials(replace(shape, na=na), orders)
    )
    for index in range(found.lags.inputs if candidates.delays else 0):
        others = best(map(simulator.trial, candidates.other_delays(found.lags, index)))
        found = others if others.miss < margin * found.miss else found
    found = best(simulator.trial(replace(found.lags, na=na)) for na in every)
    found = best(simulator.trials(replace(found.lags, nb=most), every))
    is_better = found.miss < standing.miss * (
        margin if standing.is_stable or not found.is_stable else 1
    )
    return (found if is_better else standing), simulator


def choose_lags(
    signals: Signals, least: Lags, intercept: bool, select: str, has_own_delays: bool
) -> Lags:
    """`least` has one lag of each kind, any given delays, and whether feedthrough is allowed."""
    candidates = Candidates.of(signals, least, intercept, MOST_LAGS[select], has_own_delays)
    if select == "bic" or candidates.cut == len(candidates.rows):
        return by_criterion(candidates)
    return by_simulation(candidates)[0].lags
