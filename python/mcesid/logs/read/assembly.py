"""Judged rows to Episodes, for a whole table and for a count of its kinds of row alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.errors import InputError, warn
from mcesid.logs.columns import TypedColumn
from mcesid.logs.episodes import Episodes
from mcesid.logs.read.cells import read_flags, read_labels, read_numbers
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.rules import Rules, Verdicts, previous
from mcesid.logs.read.table import Column, Table
from mcesid.logs.read.typed_columns import grouped, read_covariates, warn_of_filled_ranges
from mcesid.logs.segments import ENDED
from mcesid.spaces.labels import Label, plain, sort_key


@dataclass(frozen=True)
class Assembly:
    """A table's rows, put in order by `order`, and what the rules made of them."""

    table: Table
    keywords: Keywords
    order: Ints
    states: list[TypedColumn]  # in the table's order, followed by any next states
    actions: list[TypedColumn]
    rules: Rules

    def _in_order(self, columns: list[TypedColumn]) -> list[TypedColumn]:
        return [column.take(self.order) for column in columns]

    @cached_property
    def by_action(self) -> bool:
        given = self.rules.keywords
        if given.ending == "auto" and given.has_flags:
            return self.rules.is_ended_by_action(*map(self._in_order, (self.states, self.actions)))
        return given.ending == "action"

    @cached_property
    def verdicts(self) -> Verdicts:
        self.rules.warn_of_losses(self.by_action, self._empty_column)
        return self.rules.judge(self.by_action)

    def _empty_column(self, row: int) -> str:
        position = self.order[row]
        for column in (*self.states, *self.actions):
            if not column.is_present[position]:
                return column.name
        others = *as_list(self.rules.keywords.next_observation), self.rules.keywords.count
        return str(next(own for own in others if own is not None))

    def episodes(
        self,
        *,
        is_kept: Bools,
        continues: Bools,
        reward: Floats | None,
        episode: Ints,
        episode_names: Sequence[Label],
        step: Ints,
    ) -> Episodes:
        """A step that reaches a state and does not continue gets a row for that state."""
        verdicts, size = self.verdicts, len(self.table.frame)
        kept = np.flatnonzero(is_kept)
        firsts, lasts = kept[~previous(continues)[kept]], kept[~continues[kept]]
        is_added = verdicts.reaches[lasts]
        after = np.searchsorted(kept, lasts[is_added]) + 1
        rows = self.order
        if len(after) or len(kept) < len(rows):
            rows = rows[np.insert(kept, after, lasts[is_added])]
        is_own = np.insert(np.ones(len(kept), dtype=bool), after, False)
        is_step = np.insert(verdicts.is_step[kept], after, False)
        del kept  # on long logs, what follows is the peak of memory

        observed = rows + size * ~is_own if len(after) else rows
        states = (column.take(observed) for column in self.states)
        actions = (column.take(rows).only(is_own) for column in self.actions)
        observations = grouped(self.table, self.keywords, "state", states, np.ones_like(is_own))
        taken = grouped(self.table, self.keywords, "action", actions, is_step | ~is_step.any())
        for group in () if observations.is_real else (observations, taken):
            warn_of_filled_ranges(
                group,
                lambda row: self.rules.place(np.flatnonzero(is_kept)[is_own[: row + 1].sum() - 1]),
            )
        if reward is not None:
            self._warn_of_unknown(np.isnan(reward) & verdicts.is_step)
            reward = np.insert(reward[is_kept], after, np.nan)
        terminated = (verdicts.ends_by_action | verdicts.arrives_at_end | verdicts.is_end)[lasts]
        outcome, outcomes = self._outcomes(lasts, terminated)
        loggers, logged_by_names = self._loggers(episode, is_kept)
        return Episodes(
            observations=observations,
            actions=taken,
            covariates=tuple(own.take(rows) for own in read_covariates(self.table, self.keywords)),
            reward=reward,
            lengths=lasts - firsts + verdicts.is_step[lasts],
            is_open=verdicts.is_step[lasts] & ~is_added,
            terminated=terminated,
            outcome=outcome,
            outcomes=outcomes,
            first_step=step[firsts],
            episode=episode[firsts],
            episode_names=episode_names,
            logged_by=loggers[firsts],
            logged_by_names=logged_by_names,
            weight=self.rules.counts[firsts],
            reading=self.rules.keywords.reading(observations, taken, self.by_action),
            is_start_known=verdicts.is_start_known,
        )

    def _warn_of_unknown(self, is_unknown: Bools) -> None:
        if is_unknown.any():
            warn(
                f"{self.rules.counts[is_unknown].sum():,.0f} transitions have no reward in column "
                f"{self.rules.keywords.reward!r}, the first in "
                f"{self.rules.place(int(is_unknown.argmax()))}. They are used for the dynamics "
                "alone."
            )

    def _labels(self, column: Column) -> tuple[Ints, list[Label]]:
        cells = read_labels(self.table, column, self.keywords.absent)
        return cells.codes[self.order], cells.labels

    def _outcomes(self, lasts: Ints, terminated: Bools) -> tuple[Ints, list[Label] | None]:
        if self.keywords.outcome is None:
            return np.zeros_like(lasts), None
        codes, labels = self._labels(self.keywords.outcome)
        used, outcome = np.unique(codes[lasts[terminated]], return_inverse=True)
        names = [[*labels, ENDED][code] for code in used]
        outcomes = sorted(set(names), key=sort_key)
        coded = np.zeros_like(lasts)
        coded[terminated] = np.array([outcomes.index(name) for name in names], dtype=int)[outcome]
        return coded, outcomes or None

    def _loggers(self, episode: Ints, is_kept: Bools) -> tuple[Ints, list[Label]]:
        """Each row's logging policy. It need be written only once in an episode."""
        if self.keywords.logged_by is None:
            return np.zeros_like(episode), [None]
        codes, labels = self._labels(self.keywords.logged_by)
        by_episode = np.full(episode.max() + 1, -1)
        is_written = (codes >= 0) & (is_kept | self.rules.keywords.names_episodes)
        by_episode[episode[is_written]] = codes[is_written]
        loggers = by_episode[episode]
        is_bad = is_kept & ((loggers < 0) | ((codes >= 0) & (codes != loggers)))
        if is_bad.any():
            index = int(is_bad.argmax())
            raise InputError(
                f"There is {'no' if loggers[index] < 0 else 'more than one'} logging policy in "
                f"{self.rules.place(index)}. Name exactly one for each episode; if the policy "
                "changes, add its column to `episode`."
            )
        # Sorted, so that the order of the episodes does not matter.
        ranked = sorted(range(len(labels)), key=lambda code: sort_key(labels[code]))
        return np.argsort(ranked)[loggers], [labels[code] for code in ranked]


def is_present(columns: list[TypedColumn], size: int) -> Bools:
    return np.all([column.is_present for column in columns], axis=0) | np.zeros(size, dtype=bool)


def read_flagged(table: Table, keywords: Keywords) -> tuple[Bools, Bools]:
    """Whether each row is flagged as an ending, and as a truncation."""
    flagged, truncated = (
        np.zeros(len(table.frame), dtype=bool)
        if own is None
        else read_flags(table, own, keywords.absent)
        for own in (keywords.terminated, keywords.truncated)
    )
    if keywords.terminated is None and keywords.outcome is not None:
        flagged = read_labels(table, keywords.outcome, keywords.absent).codes >= 0
    return flagged, truncated


def read_counts(table: Table, keywords: Keywords) -> Floats | None:
    if keywords.count is None:
        return None
    counts = read_numbers(table, keywords.count, keywords.absent)
    if (counts < 0).any():
        position = int((counts < 0).argmax())
        raise InputError(
            f"The count in {table.place(position)} is {counts[position]:g}. It must be 0 or more."
        )
    return counts


def place_text(episode: Sequence[Label], step: Sequence[Label], row: str = "") -> str:
    """A row, as a user would look for it."""
    found = [
        f"{noun} {plain(own[0] if len(own) == 1 else own)!r}"
        for noun, own in (("episode", episode), ("step", step))
        if len(own)
    ]
    if not found:
        return row
    return ", ".join(found) + f" ({row})" * bool(row)
