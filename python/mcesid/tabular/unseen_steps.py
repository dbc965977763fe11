"""The law of one period from visits that are several apart, by expectation-maximisation (EM).

docs/logs.md has the method.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from mcesid.base.arrays import Bools, Floats, Ints, find, ratio, starts_of, totals
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError, warn
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.base.progress import ProgressCallback
from mcesid.base.wording import counted
from mcesid.logs.columns import combinations
from mcesid.logs.read.periods import MOST_TIME_ERROR, TIME_TOLERANCE
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Spaces
from mcesid.spaces.support import Support

_FEW_STATES = 32  # among which any move is tried
_PRIOR = 0.05  # steps from each row, spread over its entries
_MOST_ROUNDS = 300
_TOLERANCE = 1e-3  # in nats, for each thousand entries
_LONGEST_EXTRAPOLATION = 1000.0  # in steps of EM
_DIFFERENCE_STEP = 1e-5  # of the logits, for a derivative
_SOLVE_ACCURACY = 0.01
_MOST_PRODUCTS = 100


class Gaps(NamedTuple):
    """The distinct gaps between visits, in the order of their rows and then their periods."""

    rows: Ints
    periods: Ints
    reached: Ints
    counts: Floats

    @classmethod
    def of(cls, transitions: Transitions, terminal: Bools) -> "Gaps":
        """A terminal state is dated exactly, so its gap is rounded up. Others go to the nearest."""
        is_other_ending = transitions.terminated & ~terminal[transitions.last_state]
        if is_other_ending.any() or transitions.outcomes is not None:
            raise InputError(
                "Between uneven visits an episode can end only by reaching a terminal state. Give "
                "each way of ending its own label in the observation, and omit outcome=."
            )
        elapsed = np.asarray(transitions.elapsed)
        reached = transitions.next
        periods = np.where(
            terminal[reached], np.ceil(elapsed - TIME_TOLERANCE), np.floor(elapsed + 0.5)
        )
        periods = np.maximum(periods, reached != transitions.source).astype(np.int64)
        goes_on = transitions.count * ~terminal[reached]
        rounded, exact = goes_on @ periods, goes_on @ elapsed
        if abs(rounded - exact) > max(MOST_TIME_ERROR * exact, 1) or not periods.any():
            raise InputError(
                f"The period is too long for these visits: gaps of {exact:,.1f} periods in all "
                f"would be rounded to {rounded:,.0f}. Give a shorter period."
            )
        kept = np.flatnonzero(periods)
        columns = transitions.row[kept], periods[kept], reached[kept]
        examples, places = combinations(columns)
        order = np.lexsort([column[examples] for column in columns[::-1]])
        counts = totals(places, transitions.count[kept], len(examples))
        rows, periods, reached = (column[examples[order]] for column in columns)
        return cls(rows, periods, reached, counts[order])


def _tried_moves(gaps: Gaps, spaces: Spaces, support: Support) -> Ints:
    """The keys row * S + next of the moves that one period may make, ascending.

    Among many states with no stated support, they are staying and those that some gap shows.
    """
    size, actions = len(spaces.states), len(spaces.actions)
    if not support.is_full or size <= _FEW_STATES:
        rows, reached = support.entries()
    else:
        links = np.append(gaps.rows // actions * size + gaps.reached, np.arange(size) * (size + 1))
        states, reached = np.divmod(np.unique(links).repeat(actions), size)
        rows = states * actions + np.arange(len(states)) % actions
    is_used = ~spaces.terminal[rows // actions] & np.isin(rows % actions, gaps.rows % actions)
    return np.sort(rows[is_used].astype(np.int64) * size + reached[is_used])


@dataclass(frozen=True, eq=False)
class UnseenSteps(Fields):
    """Some gaps, and the law of one period on a list of entries."""

    states: int
    actions: int
    gaps: Gaps
    keys: Ints  # row * S + next, ascending
    probabilities: Floats

    @classmethod
    def fitted(
        cls,
        gaps: Gaps,
        spaces: Spaces,
        support: Support,
        team: "core.Team",
        on_progress: ProgressCallback,
    ) -> Self:
        size, actions = len(spaces.states), len(spaces.actions)
        keys = _tried_moves(gaps, spaces, support)
        require_memory(
            16 * team.threads * size * int(gaps.periods.max()),
            f"A gap of {gaps.periods.max():,} periods among {size:,} states",
            "Give a longer period.",
        )
        # It starts as if each gap held one move at most.
        stays = find(keys, gaps.rows * size + gaps.rows // actions) + 1
        moves = find(keys, gaps.rows * size + gaps.reached) + 1
        counts = totals(stays, gaps.counts * (gaps.periods - 1), len(keys) + 1)
        counts += totals(moves, gaps.counts, len(keys) + 1)
        steps = cls(size, actions, gaps, keys, np.zeros(0))
        first = steps._normalised(counts[1:] + 1 / np.bincount(steps.rows)[steps.rows])
        is_impossible = steps.fill(first, team)[0] == 0
        if is_impossible.any():
            gap = int(is_impossible.argmax())
            left, reached = map(spaces.states.text, (gaps.rows[gap] // actions, gaps.reached[gap]))
            raise InputError(
                f"The support cannot lead from state {left} to {reached} in a gap of "
                f"{counted(gaps.periods[gap], 'period')}. Widen it, or give a shorter period."
            )
        return replace(steps, probabilities=steps._maximised(first, team, on_progress))

    @cached_property
    def rows(self) -> Ints:
        return self.keys // self.states

    @cached_property
    def _pattern(self) -> tuple[Ints, Ints]:
        lengths = np.bincount(self.rows, minlength=self.states * self.actions)
        return starts_of(lengths), (self.keys % self.states).astype(np.int32)

    @cached_property
    def _prior(self) -> Floats:
        return _PRIOR / np.bincount(self.rows)[self.rows]

    def _row_sums(self, values: Floats) -> Floats:
        """At each entry, its row's."""
        return totals(self.rows, values, 0)[self.rows]

    def _normalised(self, weights: Floats) -> Floats:
        return weights / self._row_sums(weights)

    def fill(self, probabilities: Floats, team: "core.Team") -> tuple[Floats, Floats]:
        """The E step: each gap's probability, and each entry's expected count."""
        return core.fill_gaps(self.actions, *self._pattern, probabilities, self.gaps, team)

    def _em_step(self, log_law: Floats, team: "core.Team") -> tuple[Floats, float]:
        """The next log probabilities, and the log posterior of those that were given."""
        of_gaps, expected = self.fill(np.exp(log_law), team)
        with np.errstate(divide="ignore"):
            log_posterior = self.gaps.counts @ np.log(of_gaps) + self._prior @ log_law
        return np.log(self._normalised(expected + self._prior)), float(log_posterior)

    def _maximised(self, first: Floats, team: "core.Team", on_progress: ProgressCallback) -> Floats:
        """By Varadhan and Roland's SQUAREM, which extrapolates from each two steps of EM."""
        log_law = np.log(first)
        previous_log_posterior = -np.inf
        tolerance = _TOLERANCE * (1 + len(first) / 1000)
        max_length = 1.0
        for _ in range(_MOST_ROUNDS):
            on_progress("filling in the unseen steps")
            once, log_posterior = self._em_step(log_law, team)
            twice, log_posterior_once = self._em_step(once, team)
            if log_posterior - previous_log_posterior < tolerance:
                return np.exp(twice)
            previous_log_posterior = log_posterior

            step = once - log_law
            second_difference = twice - 2 * once + log_law
            weights = np.exp(once)
            length = np.sqrt(ratio(weights @ step**2, weights @ second_difference**2))
            length = length.clip(1, max_length)
            extrapolated = log_law + 2 * length * step + length**2 * second_difference
            extrapolated = extrapolated.clip(twice.min() - 10, 10)
            extrapolated = np.log(self._normalised(np.exp(extrapolated)))
            stabilised, log_posterior_extrapolated = self._em_step(extrapolated, team)

            is_better = log_posterior_extrapolated >= log_posterior_once
            log_law = stabilised if is_better else twice
            max_length = max_length * 4 if is_better else float(length) / 4
            max_length = float(np.clip(max_length, 1, _LONGEST_EXTRAPOLATION))
        warn("The fit to the unseen steps did not converge. Give a longer period.")
        return np.exp(log_law)

    def inflation(self, keys: Ints, changes: Floats, team: "core.Team") -> float:
        """The factor on a figure's variance, over what the expected counts would give if real.

        `changes` are its derivatives in those entries' logits. The observed information is the
        derivative of the score, which is taken along one direction at a time (Oakes).
        """
        places = find(self.keys, keys)
        law = self.probabilities
        gradient = totals(places + 1, changes, len(law) + 1)[1:]
        gradient -= law * self._row_sums(gradient)
        expected = self.fill(law, team)[1] + self._prior
        complete = law * self._row_sums(expected)
        if not gradient.any():
            return 1.0
        # In these units the complete information is the identity, within each row's sum.
        root = np.sqrt(complete)

        def score(probabilities: Floats) -> Floats:
            counts = self.fill(probabilities, team)[1] + self._prior
            return counts - probabilities * self._row_sums(counts)

        at_fit = expected - complete

        def information_times(direction: Floats) -> Floats:
            logits = direction / root
            spacing = _DIFFERENCE_STEP / (np.abs(logits).max() or 1.0)
            moved = self._normalised(law * np.exp(spacing * logits))
            return (at_fit - score(moved)) / spacing / root

        scaled = gradient / root
        operator = LinearOperator((len(law),) * 2, information_times, dtype=np.float64)
        solution, _ = cg(operator, scaled, rtol=_SOLVE_ACCURACY, maxiter=_MOST_PRODUCTS)
        return max(float(scaled @ solution / (scaled @ scaled)), 1.0)

    @property
    def mean_periods(self) -> float:
        return float(np.average(self.gaps.periods, weights=self.gaps.counts))
