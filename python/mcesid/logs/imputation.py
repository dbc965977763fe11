"""Filling in empty cells, so that a row keeps its ending, its reward and its other columns.

Whole logs get hot-deck imputation by chained equations, with a regression tree for each column
(Burgette and Reiter, 2010). Counted logs keep no neighbouring rows, so their complete steps are
weighted to stand for the others. Both assume that cells are missing at random.
"""

from dataclasses import replace

import numpy as np

from mcesid.base.arrays import (
    AnyArray,
    Bools,
    Floats,
    Ints,
    ratio,
    segment_positions,
    spans,
    starts_of,
    totals,
)
from mcesid.base.errors import InputError, warn
from mcesid.logs.columns import TypedColumn, combinations
from mcesid.logs.episodes import Episodes
from mcesid.logs.segments import Segments

_SWEEPS = 8
_DONORS_A_LEAF = 5
_CELLS_A_TREE = 500_000  # rows times predictors, on which a tree is grown
_MOST_DONORS = 200_000
_EMBEDDING_SIZE = 8  # of the random vector that stands for a label in a regression
_OUTSIDE = -2  # in place of a code, before or after a segment
_FEW_LEVELS = 32  # few enough that the logs show every move that a column can make
_TRUSTED_SHARE = 0.6  # of a column's cells, past which filling them in leaves a bias
_MOST_FILLED_SHARE = 0.8  # that the variance allows for
_STANDARD_ERRORS = 4  # by which reweighting may shift the mean reward
# The strata of rows, within which donors are sought.
_INNER, _CUT_OFF, _ENDED = range(3)


def completed(episodes: Episodes) -> Episodes:
    """With no empty cell in any observation or in any step's action."""
    if episodes.is_complete:
        return episodes
    if episodes.is_aggregated or episodes.has_counts:
        return _reweighted(episodes)
    return _HotDeck(episodes).completed()


def imputation_notes(logs: Segments) -> tuple[str, ...]:
    """For the report of a fit."""
    if logs.variance_inflation == 1:
        return ()
    return (
        "Empty cells were taken to be missing at random, and similar rows stand in for them. "
        f"Intervals are {logs.variance_inflation**0.5 - 1:.0%} wider for that.",
    )


def _inflation(filled_share: float) -> float:
    """The variance of a mean from a hot deck, over what it would be with nothing missing."""
    share = min(filled_share, _MOST_FILLED_SHARE)
    return 1 / (1 - share) + share


def _ending_codes(episodes: Episodes) -> Ints:
    """For each segment: 0 unless it ended, and else one more than its outcome."""
    return np.where(episodes.terminated, 1 + episodes.outcome, 0)


class _HotDeck:
    """Each empty cell is copied from a donor row that is similar, and has similar neighbours."""

    def __init__(self, episodes: Episodes) -> None:
        self._episodes = episodes
        self._columns = (*episodes.observations.columns, *episodes.actions.columns)
        self._known = [column.coded()[1] for column in self._columns]
        self._codes = [codes.copy() for codes in self._known]
        row_count = int(episodes.row_starts[-1])
        self._sources = [np.arange(row_count) for _ in self._columns]  # the row each cell is from
        self._rng = np.random.default_rng(0)

        self._position = segment_positions(episodes.rows)
        self._rows_after = np.repeat(episodes.rows - 1, episodes.rows) - self._position
        self._step = spans(episodes.first_step, episodes.rows)
        ending = np.zeros(row_count, dtype=np.int64)
        ending[episodes.last_rows] = _ending_codes(episodes)
        self._stratum = np.where(ending > 0, _ENDED, np.where(self._rows_after, _INNER, _CUT_OFF))
        # Besides the columns: the predictors that are read at neighbouring rows too, and the rest.
        self._lagged = [ending]
        if episodes.reward is not None:
            self._lagged.append(TypedColumn("reward", episodes.reward).coded()[1])
        self._unlagged = [self._step, np.repeat(episodes.logged_by, episodes.rows)]
        self._unlagged += [column.coded()[1] for column in episodes.covariates]
        self._is_needed = [self._needs(index) for index in range(len(self._columns))]

    def _needs(self, index: int) -> Bools:
        """An action is needed for a step, and for a last row that is paid, if those have any."""
        episodes = self._episodes
        is_needed = np.ones(len(self._step), dtype=bool)
        if index >= len(episodes.observations.columns):
            is_needed[episodes.last_rows] = episodes.is_open
            if episodes.final_step is not None:
                is_needed |= ~np.isnan(np.asarray(episodes.reward))
        return is_needed

    def _shifted(self, codes: Ints, rows: Ints, shift: int) -> Ints:
        is_inside = (self._position[rows] + shift >= 0) & (self._rows_after[rows] >= shift)
        return np.where(is_inside, codes.take(rows + shift, mode="clip"), _OUTSIDE)

    def _nearest_known(self, index: int) -> list[Ints]:
        """The column's nearest known code on each side of each row, and its distance."""
        known = self._known[index]
        rows = np.arange(len(self._step))
        before = np.maximum.accumulate(np.where(known >= 0, rows, -1))
        after = np.minimum.accumulate(np.where(known >= 0, rows, 2 * len(rows))[::-1])[::-1]
        predictors = []
        for nearest, reach in (
            (np.append(-len(rows), before[:-1]), self._position),
            (np.append(after[1:], 2 * len(rows)), self._rows_after),
        ):
            distance = np.abs(nearest - rows)
            is_inside = distance <= reach
            predictors.append(np.where(is_inside, known.take(nearest, mode="clip"), _OUTSIDE))
            predictors.append(np.where(is_inside, distance, _OUTSIDE))
        return predictors

    def _predictors(self, index: int, rows: Ints, extra_predictors: list[Ints]) -> AnyArray:
        columns = [codes[rows] for codes in (*extra_predictors, *self._unlagged)]
        for other, codes in enumerate((*self._codes, *self._lagged)):
            shifts = (-1, 1) if other == index else (-1, 0, 1)
            columns += [self._shifted(codes, rows, shift) for shift in shifts]
        return np.array(columns, dtype=np.float32).T

    def _response(self, index: int, rows: Ints) -> Floats:
        axis = self._columns[index].axis
        codes = self._known[index][rows]
        if axis is None or axis.is_ordered:
            return codes.astype(np.float64)
        return self._rng.normal(size=(len(axis), _EMBEDDING_SIZE))[codes]

    def _fill(self, index: int, empty: Ints, donors: Ints, extra_predictors: list[Ints]) -> None:
        from sklearn.tree import DecisionTreeRegressor  # slow to import, and seldom needed

        donors = self._rng.permutation(donors)[:_MOST_DONORS]
        predictors = self._predictors(index, donors, extra_predictors)
        grown_on = slice(_CELLS_A_TREE // predictors.shape[1] + 1)
        tree = DecisionTreeRegressor(min_samples_leaf=_DONORS_A_LEAF, random_state=0)
        tree.fit(predictors[grown_on], self._response(index, donors[grown_on]))
        donor_leaves = tree.apply(predictors)
        by_leaf = donors[np.argsort(donor_leaves, kind="stable")]
        leaf_sizes = np.bincount(donor_leaves)
        leaf_starts = starts_of(leaf_sizes)
        # Neighbours are drawn in turn, as in a Gibbs sampler, so that they agree.
        for rows in (empty[empty % 2 == 0], empty[empty % 2 == 1]):
            if len(rows):
                leaves = tree.apply(self._predictors(index, rows, extra_predictors))
                sources = by_leaf[leaf_starts[leaves] + self._rng.integers(leaf_sizes[leaves])]
                self._sources[index][rows] = sources
                self._codes[index][rows] = self._known[index][sources]

    def _sweep(self, index: int, is_first: bool) -> None:
        is_known = self._known[index] >= 0
        is_needed = self._is_needed[index]
        extra_predictors = self._nearest_known(index) if is_first else []
        for stratum in (_INNER, _CUT_OFF, _ENDED):
            is_alike = is_needed & (self._stratum == stratum)
            empty = np.flatnonzero(is_alike & ~is_known)
            if not len(empty):
                continue
            donors = np.flatnonzero(is_alike & is_known)
            if not len(donors):
                donors = np.flatnonzero(is_known)
            self._fill(index, empty, donors, extra_predictors)

    def _check(self, index: int) -> None:
        episodes = self._episodes
        name = self._columns[index].name
        is_known = self._known[index] >= 0
        is_needed = self._is_needed[index]
        moves = episodes.departures[episodes.is_move]
        is_observation = index < len(episodes.observations.columns)
        if not is_known.any() or (
            is_observation and len(moves) and not (is_known[moves] & is_known[moves + 1]).any()
        ):
            raise InputError(
                f"Column {name!r} is never filled in two consecutive rows, so the logs show no "
                "transition of it. Fill it in, keep only the rows that have it, or leave it out."
            )
        empty_share = np.mean(~is_known[is_needed])
        if empty_share > _TRUSTED_SHARE:
            warn(
                f"Column {name!r} is empty in {empty_share:.0%} of its rows. It is filled in from "
                "too few others to be sure of how it moves, and no interval covers that."
            )
        for noun, rows in (
            ("first rows", self._step == 0),
            ("rows that end episodes", self._stratum == _ENDED),
        ):
            if (rows & is_needed).any() and not (rows & is_known).any():
                warn(
                    f"Column {name!r} is empty in all the {noun}, so the logs cannot show its part "
                    "there. It is filled in from other rows, which may hide its effects."
                )

    def _shows_unlogged_move(self, index: int) -> Bools:
        """For each step. A guess must not make a move possible, such as wear that falls."""
        episodes = self._episodes
        axis = self._columns[index].axis
        is_only_column = len(episodes.observations.columns) == 1
        if axis is None or not (is_only_column or len(axis) <= _FEW_LEVELS):
            return np.zeros(len(episodes.departures), dtype=bool)
        left = episodes.departures
        reached = episodes.arrivals
        parts = [self._codes[index][left], self._codes[index][reached]]
        if is_only_column and not episodes.actions.is_real:
            parts += [codes[left] for codes in self._codes[1:]]
        _, moves = combinations(parts)
        is_logged = (self._known[index][left] >= 0) & (self._known[index][reached] >= 0)
        is_unlogged = ~np.isin(moves, moves[is_logged & episodes.is_move])
        return is_unlogged & episodes.is_move & ~episodes.is_last_of(episodes.terminated)

    def _filled_share(self, index: int) -> float:
        """Endings are few and tell much, so their share counts if it is the greater."""
        is_needed = self._is_needed[index]
        has_ended = self._stratum == _ENDED
        groups = [rows for rows in (is_needed & has_ended, is_needed & ~has_ended) if rows.any()]
        return max(float(np.mean(self._known[index][rows] < 0)) for rows in groups)

    def completed(self) -> Episodes:
        episodes = self._episodes
        incomplete = [
            index
            for index, known in enumerate(self._known)
            if (self._is_needed[index] & (known < 0)).any()
        ]
        for index in incomplete:
            self._check(index)
        for sweep in range(_SWEEPS):
            for index in incomplete:
                self._sweep(index, is_first=sweep == 0)

        values = [
            column.values[rows] for column, rows in zip(self._columns, self._sources, strict=True)
        ]
        width = len(episodes.observations.columns)
        filled = replace(
            episodes, variance_inflation=_inflation(max(map(self._filled_share, incomplete)))
        )
        if incomplete[0] < width:
            filled = replace(filled, observations=episodes.observations.with_values(values[:width]))
        if incomplete[-1] >= width:
            filled = replace(filled, actions=episodes.actions.with_values(values[width:]))
        is_cut = np.zeros(len(episodes.departures), dtype=bool)
        for index in incomplete:
            if index < width:
                is_cut |= self._shows_unlogged_move(index)
        return filled.cut(is_cut, is_unknown=np.zeros_like(is_cut))


def _reweighted(episodes: Episodes) -> Episodes:
    """Post-stratification: the complete steps of each way of ending stand for all such steps."""
    known = episodes.known_steps()
    known.require_transitions()
    size = 1 + len(episodes.outcomes or [None])
    logged = totals(_ending_codes(episodes), episodes.weight * episodes.lengths, size)
    kept = totals(_ending_codes(known), known.weight * known.lengths, size)
    factors = np.where(known.lengths > 0, ratio(logged, kept)[_ending_codes(known)], 1.0)
    reweighted = replace(
        known, weight=known.weight * factors, variance_inflation=logged.sum() / kept.sum()
    )
    if ((kept == 0) & (logged > 0)).any() or _loses_rewards(episodes, reweighted):
        raise InputError(
            "The rows with empty cells end episodes or pay in ways that the complete rows do not, "
            "and counts cannot make up for that. Fill the cells in, or use read_logs."
        )
    return reweighted


def _loses_rewards(episodes: Episodes, reweighted: Episodes) -> bool:
    """Whether the steps that are left pay more or less than all did, by more than chance."""
    if episodes.reward is None:
        return False
    steps, mean, variance = _reward_moments(episodes)
    _, kept_mean, _ = _reward_moments(reweighted)
    # The variance of a sample's mean around its population's.
    error = np.sqrt(variance * (reweighted.variance_inflation - 1) / steps)
    return not np.isclose(kept_mean, mean, atol=_STANDARD_ERRORS * error)


def _reward_moments(episodes: Episodes) -> tuple[float, float, float]:
    """How many steps have a reward, and its mean and variance."""
    rewards = np.asarray(episodes.reward)[episodes.departures]
    counts = episodes.count * ~np.isnan(rewards)
    rewards = np.nan_to_num(rewards)
    steps = max(counts.sum(), 1)
    mean = counts @ rewards / steps
    return steps, mean, (counts @ (rewards - mean) ** 2 + episodes.reward_scatter) / steps
