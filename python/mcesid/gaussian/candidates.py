"""Regressions at many lags and delays, all from one triangular factor."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtrc

from mcesid.base.arrays import Floats, Ints, triangle_of
from mcesid.base.checks import require_memory
from mcesid.gaussian.design import Lags, Units, factor, usable_rows
from mcesid.gaussian.diagnostics import SUSPECT
from mcesid.gaussian.excitation import RANK_TOLERANCE
from mcesid.gaussian.least_squares import floored
from mcesid.gaussian.signals import Signals

_LONGEST_DELAY = 20
_ROWS_A_COLUMN = 4
_HELD_OUT_SHARE = 1 / 3
_MOST_HELD_OUT = 5000


def _affordable(signals: Signals, every: Ints, options: list[tuple[Lags, int]]) -> tuple[Lags, int]:
    """The first whose lags leave half of the rows and, if any can, half of each input's variation.

    A step test may have all of that in its first few rows.
    """

    def variation(rows: Ints) -> Floats:
        return len(rows) * signals.drivers[rows].var(axis=0)

    whole, fallback = variation(every), None
    for option in options[:-1]:
        rows = option[0].rows(signals)
        if len(rows) >= max(len(every) / 2, _ROWS_A_COLUMN * len(option[0].channel)):
            if (variation(rows) >= whole / 2).all():
                return option
            fallback = fallback or option
    return fallback or options[-1]


@dataclass(frozen=True)
class Candidates:
    """Regressions on parts of one wide z. All use the same rows, so they can be compared."""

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
        """`least` has one lag of each kind, any given delays, and any feedthrough."""
        every, options = usable_rows(signals, least, intercept), []
        for most in range(limit, 0, -1):
            is_free = least.inputs and not has_own_delays
            spare = _LONGEST_DELAY * (most - 1) // (limit - 1) if is_free else 0
            options.append((replace(least, na=most, nb=most + spare), spare))
        widest, spare = _affordable(signals, every, options)
        most, rows = widest.na, widest.rows(signals)
        require_memory(
            64 * len(widest.channel) * (len(widest.channel) + _MOST_HELD_OUT),
            f"Choosing among {widest.regressors:,} regressors",
            "Give the lags.",
        )
        delays = range(spare + 1 if spare else 0)
        return cls(signals, Units.of(signals, intercept), intercept, widest, most, delays, rows)

    @cached_property
    def cut(self) -> int:
        """The early rows, before this one, are fitted. The late ones are simulated."""
        return len(self.rows) - min(int(len(self.rows) * _HELD_OUT_SHARE), _MOST_HELD_OUT)

    @cached_property
    def early_root(self) -> Floats:
        return factor(self.signals, self.widest, self.units, self.rows[: self.cut])

    @cached_property
    def root(self) -> Floats:
        late = factor(self.signals, self.widest, self.units, self.rows[self.cut :])
        return triangle_of(self.early_root, late)

    @cached_property
    def _places(self) -> dict[tuple[int, int], int]:
        return {term: place for place, term in enumerate(self.widest.terms)}

    def columns(self, lags: Lags) -> list[int]:
        """The constant, the regressors and then o'."""
        own = [self._places[term] for term in lags.terms]
        return [*[-1] * self.intercept, *own, *range(-1 - lags.outputs, -1)]

    def weights(self, root: Floats, lags: Lags, counts: Iterable[int]) -> Iterator[Floats]:
        """[columns, outputs] by least squares, with each of these nb up to that of `lags`."""
        columns = self.columns(lags)
        # A trace of ridge keeps channels that say nothing from making the triangle singular.
        ridge = RANK_TOLERANCE * np.linalg.norm(root[:, -1]) * np.eye(len(columns))
        triangle = triangle_of(root[:, columns], ridge)
        for nb in counts:
            used = self.intercept + replace(lags, nb=nb).regressors
            yield solve_triangular(triangle[:used, :used], triangle[:used, -lags.outputs :])

    def criteria(self, lags: Lags) -> Iterator[tuple[float, Lags]]:
        """The Bayesian information criterion a row, with each nb up to that of `lags`."""
        triangle = triangle_of(self.root[:, self.columns(lags)]) / np.linalg.norm(self.root[:, -1])
        count = len(self.rows)
        for nb in range(1, lags.nb + 1) if lags.inputs else [1]:
            own = replace(lags, nb=nb)
            used = self.intercept + own.regressors
            errors = triangle[used:, -lags.outputs :]
            cost = used * lags.outputs * math.log(count) / count
            yield float(np.linalg.slogdet(floored(errors.T @ errors))[1]) + cost, own

    def criterion(self, lags: Lags) -> float:
        return list(self.criteria(lags))[-1][0]

    def best_by_criterion(self, options: Iterable[Lags]) -> Lags:
        scores = (score for lags in options for score in self.criteria(lags))
        return min(scores, key=lambda score: score[0])[1]

    def shapes(self) -> list[Lags]:
        """The widest lags, without feedthrough and, where that is allowed, with it."""
        allowed = sorted({False, self.widest.feedthrough})
        return [replace(self.widest, nb=self.most, feedthrough=own) for own in allowed]

    def gain_p_value(self, new: list[int], known: list[int], more: list[int]) -> float:
        """That `more` columns would explain as much of the `new` ones by luck: Wilks's test."""
        freedom = len(self.rows) - len(known) - len(more) - (len(new) - len(more) + 1) / 2
        if not more or freedom < 1:
            return 1.0
        root = self.root / np.linalg.norm(self.root[:, -1])
        sizes = []
        for own in (known, known + more):
            errors = root[:, new] - root[:, own] @ np.linalg.lstsq(root[:, own], root[:, new])[0]
            sizes.append(np.linalg.slogdet(floored(errors.T @ errors))[1])
        return float(chdtrc(len(new) * len(more), freedom * max(sizes[0] - sizes[1], 0)))

    def is_adequate(self, lags: Lags) -> bool:
        """Whether the other lags add nothing to its one-step predictions."""
        columns = self.columns(lags)
        known, new = columns[: -lags.outputs], columns[-lags.outputs :]
        more = [place for place in range(self.widest.regressors) if place not in known]
        return self.gain_p_value(new, known, more) > SUSPECT

    def has_feedback(self) -> bool:
        """Whether outputs help to predict the inputs that follow them."""
        wide, first = self.widest, self.widest.na * self.widest.outputs
        start = first + wide.inputs * wide.feedthrough
        newest = list(range(start, start + wide.inputs))
        earlier = [*range(start + wide.inputs, wide.regressors), -1]
        # With feedthrough, a row's input shows in that row's output without any feedback.
        outputs = list(range(wide.outputs * wide.feedthrough, first))
        return self.gain_p_value(newest, earlier, outputs) < SUSPECT
