"""The episode rules: which rows are steps, where segments break, and how episodes end.

They see a row only through its flags and those of the row after it. So they apply alike to a whole
table, and to the counts of row patterns in one that was read by parts.

Throughout, `by_action` says that an episode's last row is a step whose action ended it, and not
just a last observation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats
from mcesid.base.errors import warn
from mcesid.base.wording import counted
from mcesid.logs.columns import TypedColumn, occur_in
from mcesid.logs.read.cells import MISSING_MARKERS
from mcesid.logs.read.keywords import Keywords
from mcesid.logs.read.places import DescribeRow
from mcesid.logs.read.row_flags import RowFlag, has

_PLACEHOLDER_ACTIONS = {"-1", *MISSING_MARKERS}


@dataclass(frozen=True, kw_only=True)
class RowRoles:
    """What the rules make of each row."""

    is_kept: Bools
    opens_episode: Bools
    is_step: Bools
    reaches_state: Bools  # the step's next state is known
    ends_by_action: Bools
    arrives_at_end: Bools  # the step's next state is the episode's last
    is_end: Bools  # the row is such a last observation
    continues: Bools  # the next row is in the same segment
    is_start_known: bool


@dataclass(frozen=True)
class _Boundaries:
    is_surplus: Bools  # the row repeats an ending
    closes_segment: Bools
    ends_episode: Bools


@dataclass(frozen=True, kw_only=True)
class EpisodeRules:
    keywords: Keywords
    flags: AnyArray
    next_flags: AnyArray
    precedes_gap: Bools
    has_next_state: Bools
    counts: Floats
    describe_row: DescribeRow

    @cached_property
    def _terminated_marks_rows(self) -> bool:
        """Otherwise `terminated` is true on every row of an episode that ended."""
        changes = has(self.flags, RowFlag.TERMINATED) != has(self.flags, RowFlag.AFTER_TERMINATED)
        return bool((changes & ~has(self.flags, RowFlag.FIRST)).any())

    @property
    def _terminated_separates_episodes(self) -> bool:
        if self.keywords.names_episodes:
            return False
        is_stated = self.keywords.ending == "action" or self.keywords.count is not None
        return is_stated or self._terminated_marks_rows

    def _boundaries(self, flags: AnyArray, by_action: bool) -> _Boundaries:
        terminated = has(flags, RowFlag.TERMINATED)
        is_surplus = np.zeros_like(terminated)
        closes = has(flags, RowFlag.LAST)
        if not self.keywords.names_episodes:
            closes |= has(flags, RowFlag.TRUNCATED)
        if self._terminated_separates_episodes:
            if not by_action:
                is_surplus = has(flags, RowFlag.REPEAT)
            return _Boundaries(is_surplus, closes | terminated, ends_episode=terminated)
        if self._terminated_marks_rows and by_action:
            is_surplus = terminated & has(flags, RowFlag.AFTER_TERMINATED)
            return _Boundaries(is_surplus, closes | terminated, ends_episode=terminated)
        if self._terminated_marks_rows:
            is_surplus = has(flags, RowFlag.REPEAT)
            closes |= has(flags, RowFlag.BEFORE_REPEAT)
        ends_episode = closes & has(flags, RowFlag.IN_TERMINATED_EPISODE)
        return _Boundaries(is_surplus, closes, ends_episode)

    def _is_cut(self) -> Bools:
        """A truncation cuts a named episode, unless the next row is truncated too or closes it."""
        next_closes = has(self.next_flags, RowFlag.LAST) & ~has(self.next_flags, RowFlag.HAS_ACTION)
        goes_on = has(self.next_flags, RowFlag.TRUNCATED) | next_closes
        return has(self.flags, RowFlag.TRUNCATED) & ~goes_on

    def _opens_episode(self) -> Bools:
        opening = RowFlag.FIRST
        if not self.keywords.names_episodes:
            opening |= RowFlag.AFTER_TRUNCATED
        if self._terminated_separates_episodes:
            opening |= RowFlag.AFTER_TERMINATED
        return has(self.flags, opening)

    def roles(self, by_action: bool) -> RowRoles:
        boundaries = self._boundaries(self.flags, by_action)
        is_usable = has(self.flags, RowFlag.HAS_STATE) & ~boundaries.is_surplus & (self.counts > 0)
        is_linked = ~boundaries.closes_segment & ~self.precedes_gap & ~self._is_cut()
        if self.keywords.has_whole_transitions:
            return self._transition_roles(is_usable, is_linked, boundaries.ends_episode, by_action)
        return self._observation_roles(is_usable, is_linked, boundaries.ends_episode, by_action)

    def _observation_roles(
        self, is_usable: Bools, is_linked: Bools, ends_episode: Bools, by_action: bool
    ) -> RowRoles:
        """Where a step's next state is in the next row, if `is_linked` to it."""
        acts = is_usable & has(self.flags, RowFlag.HAS_ACTION)
        ends_by_action = acts & ends_episode if by_action else np.zeros_like(acts)
        reaches_state = acts & is_linked & has(self.next_flags, RowFlag.HAS_STATE)
        arrives_at_end = reaches_state & self._boundaries(self.next_flags, by_action).ends_episode
        if by_action:
            arrives_at_end &= ~has(self.next_flags, RowFlag.HAS_ACTION)
        return RowRoles(
            is_kept=is_usable,
            opens_episode=self._opens_episode() & is_usable,
            is_step=acts if by_action else reaches_state,
            reaches_state=reaches_state,
            ends_by_action=ends_by_action,
            arrives_at_end=arrives_at_end,
            is_end=is_usable & ends_episode & ~ends_by_action,
            continues=reaches_state,
            is_start_known=True,
        )

    def _transition_roles(
        self, is_usable: Bools, is_linked: Bools, ends_episode: Bools, by_action: bool
    ) -> RowRoles:
        """Where each row holds its next state."""
        acts = is_usable & has(self.flags, RowFlag.HAS_ACTION)
        ends_by_action = acts & ends_episode if by_action else np.zeros_like(acts)
        reaches_state = acts & self.has_next_state & ~ends_by_action
        is_step = acts if by_action else reaches_state
        opens_episode = self._opens_episode()
        is_unchained = is_step & ~opens_episode & ~has(self.flags, RowFlag.CHAINED)
        is_order_stated = self.keywords.names_episodes and self.keywords.step is not None
        if not self.keywords.names_episodes:
            opens_episode |= is_unchained
        return RowRoles(
            is_kept=is_step,
            opens_episode=opens_episode & is_step,
            is_step=is_step,
            reaches_state=reaches_state,
            ends_by_action=ends_by_action,
            arrives_at_end=reaches_state & ends_episode,
            is_end=np.zeros_like(is_step),
            continues=reaches_state & is_linked & has(self.next_flags, RowFlag.CHAINED),
            is_start_known=is_order_stated or not is_unchained.any(),
        )

    def infer_by_action(self, states: list[TypedColumn], actions: list[TypedColumn]) -> bool:
        """Whether the rows that end episodes show that their actions did, with a warning if so."""
        boundaries = self._boundaries(self.flags, by_action=False)
        ends = boundaries.ends_episode & ~boundaries.is_surplus & has(self.flags, RowFlag.HAS_STATE)
        acts = ends & has(self.flags, RowFlag.HAS_ACTION)
        if not acts.any():
            return False
        if self.keywords.has_whole_transitions:
            acts &= ~self.has_next_state
        elif not actions:
            return False
        else:
            moves = self.roles(by_action=False).reaches_state
            acts &= ~_is_placeholder(actions, moves)
            # States that only ever end episodes, with everyday actions, explain the endings.
            is_passing_state = occur_in(states, moves, otherwise=False)
            is_ending_action = ~occur_in(actions, moves, otherwise=True)
            if not (acts & (is_passing_state | is_ending_action)).any():
                return False
        if 2 * self.counts[acts].sum() <= self.counts[ends].sum():
            return False
        warn(
            f"The rows that end episodes, such as {self._first_place(acts)}, are read as steps "
            'whose action ended the episode. Say ending="action" (--ending) to confirm that, or '
            'ending="state" if each is only a last observation.'
        )
        return True

    def warn_of_losses(self, by_action: bool, empty_column_of: Callable[[int], str]) -> None:
        """Of empty cells, of repeated endings, and of rows that follow an ending."""
        counts = self.counts
        boundaries = self._boundaries(self.flags, by_action)
        is_surplus = boundaries.is_surplus

        is_incomplete = self._is_incomplete(boundaries, by_action) & ~is_surplus
        if incomplete_count := counts[is_incomplete].sum():
            first = int(is_incomplete.argmax())
            warn(
                f"The record was split at {counted(incomplete_count, 'empty cell')}, the first in "
                f"column {empty_column_of(first)!r} of {self.describe_row(first)}. No transition "
                "is taken across one."
            )
        if is_surplus.any():
            warn(
                f"{counts[is_surplus].sum():,.0f} rows repeat the ending of their episode, the "
                f"first in {self._first_place(is_surplus)}. They are left out; remove them from "
                "the logs."
            )
        goes_on = ~has(self.flags, RowFlag.LAST) & ~has(self.next_flags, RowFlag.TERMINATED)
        resumes = boundaries.ends_episode & goes_on
        if self.keywords.names_episodes and resumes.any():
            warn(
                f"Episodes go on after {counts[resumes].sum():,.0f} endings, first after "
                f"{self._first_place(resumes)}. The later rows are learnt from, but not as "
                "starts. Remove them, or give them episodes of their own."
            )

    def _is_incomplete(self, boundaries: _Boundaries, by_action: bool) -> Bools:
        """Whether each row lacks a cell that it needs."""
        is_incomplete = ~has(self.flags, RowFlag.HAS_STATE)
        lacks_action = ~has(self.flags, RowFlag.HAS_ACTION)
        if not self.keywords.has_whole_transitions:
            return is_incomplete | (lacks_action & ~boundaries.closes_segment)
        lacks_next_state = ~self.has_next_state
        if by_action:
            lacks_next_state &= ~boundaries.ends_episode
        return is_incomplete | lacks_action | lacks_next_state

    def _first_place(self, rows: Bools) -> str:
        return self.describe_row(int(rows.argmax()))


def _is_placeholder(actions: list[TypedColumn], moves: Bools) -> Bools:
    """An action such as -1 or "none" that no step takes is how some logs write an empty cell."""
    is_placeholder = ~occur_in(actions, moves, otherwise=True)
    for column in actions:
        if column.axis is not None:
            by_code = [str(label).lower() in _PLACEHOLDER_ACTIONS for label in column.axis.labels]
            is_placeholder &= np.array([*by_code, False])[column.values]
    return is_placeholder


def with_final_reward(reward: Floats, final: Floats) -> Floats:
    """What a finished episode's last observation pays is for the step that reached it."""
    return np.where(np.isnan(final), reward, np.nan_to_num(reward) + final)
