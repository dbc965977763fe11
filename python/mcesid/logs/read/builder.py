"""Rows and their roles to Episodes, for a whole table and for counts of row patterns alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.errors import InputError
from mcesid.logs.columns import ColumnGroup, TypedColumn
from mcesid.logs.episodes import Episodes
from mcesid.logs.read.cells import read_labels
from mcesid.logs.read.endings import read_endings
from mcesid.logs.read.keywords import Keywords
from mcesid.logs.read.row_flags import RowFlag, has, previous
from mcesid.logs.read.rules import EpisodeRules, RowRoles
from mcesid.logs.read.suspect_values import require_distinct_spellings
from mcesid.logs.read.table import Column, Table
from mcesid.logs.read.typed_columns import as_group, read_covariates, require_plain_levels
from mcesid.logs.segments import ENDED
from mcesid.spaces.labels import Label, sort_key, sort_order


@dataclass(frozen=True, kw_only=True)
class _SegmentRows:
    """The rows of the Episodes: those kept, and one added where a segment ends at a next state."""

    # One value a segment.
    first: Ints  # among the sorted rows
    last: Ints
    has_added_row: Bools
    # One value an added row.
    insertions: Ints  # the kept row that it goes before
    # One value a row of the Episodes.
    positions: Ints  # in the table; for an added row, that of the step that reaches it
    is_logged: Bools  # and not added
    is_step: Bools


@dataclass(frozen=True)
class EpisodeBuilder:
    """A table's rows, put in order by `order`, and what the rules make of them."""

    table: Table
    keywords: Keywords  # name this table's columns; the user's are in `rules`
    order: Ints
    states: list[TypedColumn]  # in the table's order, followed by any next states
    actions: list[TypedColumn]
    rules: EpisodeRules

    @cached_property
    def by_action(self) -> bool:
        """What `ending` says, or else what the rows show."""
        keywords = self.rules.keywords
        if keywords.ending != "auto" or not keywords.marks_endings:
            return keywords.ending == "action"
        states = [column.take(self.order) for column in self.states]
        actions = [column.take(self.order) for column in self.actions]
        return self.rules.infer_by_action(states, actions)

    @cached_property
    def roles(self) -> RowRoles:
        self.rules.check_endings(self.by_action)
        return self.rules.roles(self.by_action)

    def build(
        self,
        *,
        is_kept: Bools,
        continues: Bools,
        reward: Floats | None,
        episode: Ints,
        episode_names: Sequence[Label],
        step: Ints,
    ) -> Episodes:
        """Each array has a value for each sorted row."""
        roles = self.roles
        if not (is_kept & has(self.rules.flags, RowFlag.HAS_STATE)).any():
            is_counted = self.rules.keywords.weight_column is not None
            count = " and a count or weight above 0" if is_counted else ""
            raise InputError(
                f"The logs have no usable row: one needs an observation with no empty cell{count}. "
                "Fill those in, or check the columns that are named and the labels in missing=."
            )
        rows = self._segment_rows(is_kept, continues)
        observations = self._observations(rows)
        if reward is not None:
            reward = np.insert(reward[is_kept], rows.insertions, np.nan)
        actions = self._actions(rows, reward)

        def describe_row(row: int) -> str:
            kept_row = rows.is_logged[: row + 1].sum() - 1
            return self.rules.describe_row(np.flatnonzero(is_kept)[kept_row])

        for group in (observations, actions):
            require_plain_levels(self.table, self.keywords, group, describe_row)
        terminated = (roles.ends_by_action | roles.arrives_at_end | roles.is_end)[rows.last]
        outcome, outcomes = self._outcomes(rows.last, terminated)
        logged_by, logged_by_names = self._logging_policies(episode, is_kept)
        covariates = tuple(
            column.take(rows.positions) for column in read_covariates(self.table, self.keywords)
        )
        ends_with_step = roles.is_step[rows.last]
        return Episodes(
            observations=observations,
            actions=actions,
            covariates=covariates,
            reward=reward,
            lengths=rows.last - rows.first + ends_with_step,
            is_open=ends_with_step & ~rows.has_added_row,
            terminated=terminated,
            may_have_ended=roles.may_have_ended[rows.last],
            outcome=outcome,
            outcomes=outcomes,
            first_step=step[rows.first],
            episode=episode[rows.first],
            episode_names=episode_names,
            logged_by=logged_by[rows.first],
            logged_by_names=logged_by_names,
            weight=self.rules.counts[rows.first],
            is_start_known=roles.is_start_known,
        )

    def _segment_rows(self, is_kept: Bools, continues: Bools) -> _SegmentRows:
        kept = np.flatnonzero(is_kept)
        first = kept[~previous(continues)[kept]]
        last = kept[~continues[kept]]
        has_added_row = self.roles.reaches_state[last]
        insertions = np.searchsorted(kept, last[has_added_row]) + 1
        positions = self.order
        if len(insertions) or len(kept) < len(positions):
            positions = positions[np.insert(kept, insertions, last[has_added_row])]
        return _SegmentRows(
            first=first,
            last=last,
            has_added_row=has_added_row,
            insertions=insertions,
            positions=positions,
            is_logged=np.insert(np.ones(len(kept), dtype=bool), insertions, False),
            is_step=np.insert(self.roles.is_step[kept], insertions, False),
        )

    def _observations(self, rows: _SegmentRows) -> ColumnGroup:
        positions = rows.positions
        if len(rows.insertions):
            # An added row holds a next state, and those follow the table's rows.
            positions = positions.copy()
            positions[~rows.is_logged] += len(self.table.frame)
        # A list would keep these copies alive at the peak of memory.
        columns = (column.take(positions) for column in self.states)
        is_used = np.ones(len(positions), dtype=bool)
        return as_group(self.table, self.keywords, "state", columns, is_used)

    def _actions(self, rows: _SegmentRows, reward: Floats | None) -> ColumnGroup:
        columns = (column.take(rows.positions).only(rows.is_logged) for column in self.actions)
        is_used = rows.is_step if rows.is_step.any() else np.ones_like(rows.is_step)
        if reward is not None and np.isnan(reward[rows.is_step]).all():
            is_used = is_used | ~np.isnan(reward)  # only last rows are paid, so their actions count
        return as_group(self.table, self.keywords, "action", columns, is_used)

    def _require_distinct_spellings(self, column: Column, labels: list[Label]) -> None:
        if not self.keywords.is_categorical(self.table, column):
            require_distinct_spellings(self.table.title(column), labels)

    def _outcomes(self, last_rows: Ints, terminated: Bools) -> tuple[Ints, list[Label] | None]:
        """Each segment's outcome, and the names of the outcomes."""
        outcome = np.zeros_like(last_rows)
        cells = read_endings(self.table, self.keywords).outcomes
        if cells is None:
            return outcome, None
        codes = cells.codes[self.order]
        labels = [*cells.labels, ENDED]  # for the code -1
        used_codes, index_among_used = np.unique(codes[last_rows[terminated]], return_inverse=True)
        used_labels = [labels[code] for code in used_codes]
        outcomes = sorted(set(used_labels), key=sort_key)
        if self.keywords.outcome is not None:
            self._require_distinct_spellings(self.keywords.outcome, outcomes)
        outcome_by_used = np.array([outcomes.index(label) for label in used_labels], dtype=int)
        outcome[terminated] = outcome_by_used[index_among_used]
        return outcome, outcomes or None

    def _logging_policies(self, episode: Ints, is_kept: Bools) -> tuple[Ints, list[Label]]:
        """Each row's logging policy, and their names. It need be written only once an episode."""
        if self.keywords.logged_by is None:
            return np.zeros_like(episode), [None]
        cells = read_labels(self.table, self.keywords.logged_by, as_typed=True)
        codes = cells.codes[self.order]
        labels = cells.labels
        self._require_distinct_spellings(self.keywords.logged_by, labels)
        is_written = codes >= 0
        if not self.rules.keywords.names_episodes:
            is_written &= is_kept
        policy_by_episode = np.full(episode.max() + 1, -1)
        policy_by_episode[episode[is_written]] = codes[is_written]
        policy = policy_by_episode[episode]
        is_bad = is_kept & ((policy < 0) | (is_written & (codes != policy)))
        if is_bad.any():
            row = int(is_bad.argmax())
            how_many = "no" if policy[row] < 0 else "more than one"
            raise InputError(
                f"There is {how_many} logging policy in {self.rules.describe_row(row)}. Name "
                "exactly one for each episode; if the policy changes, add its column to `episode`."
            )
        # Sorted, so that the order of the episodes does not matter.
        order = sort_order(labels)
        return np.argsort(order)[policy], [labels[code] for code in order]
