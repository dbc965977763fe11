"""The episode rules: which rows are steps, where segments break, and how episodes end.

They see a row only through its flags and those of the row after it. So they apply alike to a whole
table, and to the counts of row patterns in one that was read by parts.

Throughout, `by_action` says that an episode's last row is a step whose action ended it, and not
just a last observation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats
from mcesid.base.errors import InputError, warn
from mcesid.base.wording import counted
from mcesid.logs.columns import TypedColumn, occur_in
from mcesid.logs.read.cells import MISSING_MARKERS
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.places import DescribeRow
from mcesid.logs.read.row_flags import RowFlag, has

_PLACEHOLDER_ACTIONS = {"-1", *MISSING_MARKERS}
_SIGNIFICANCE_LEVEL = 0.01
_FEW_ACTIONS = 0.1  # if a smaller share of the rows that end episodes have one, those are slips
_FEW_GAPS = 0.01  # of the rows


@dataclass(frozen=True, kw_only=True)
class RowRoles:
    """What the rules make of each row."""

    is_kept: Bools
    opens_episode: Bools
    is_step: Bools
    reaches_state: Bools  # an observation follows the step, though it may have empty cells
    ends_by_action: Bools
    arrives_at_end: Bools  # the step's next state is the episode's last
    is_end: Bools  # the row is such a last observation
    may_have_ended: Bools  # the logs do not say whether the last observation was an ending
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
        changes = has(self.flags, RowFlag.TERMINATED) != has(self.next_flags, RowFlag.TERMINATED)
        changes &= ~has(self.flags, RowFlag.LAST | RowFlag.ENDING_UNKNOWN)
        return bool((changes & ~has(self.next_flags, RowFlag.ENDING_UNKNOWN)).any())

    @cached_property
    def _precedes_last_observation(self) -> Bools:
        """Whether a row is terminated and the next is not, as where a step's row has the flag."""
        is_followed = has(self.flags, RowFlag.TERMINATED) & ~has(self.flags, RowFlag.LAST)
        goes_on = is_followed & ~has(self.next_flags, RowFlag.TERMINATED)
        return goes_on & (self.keywords.names_episodes and self._terminated_marks_rows)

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
        is_usable = ~boundaries.is_surplus & (self.counts > 0)
        is_linked = ~boundaries.closes_segment & ~self.precedes_gap & ~self._is_cut()
        if not self.keywords.names_episodes:  # such an empty cell may hide a new episode
            is_linked &= ~has(self.flags, RowFlag.ENDING_UNKNOWN)
            is_linked &= has(self.flags, RowFlag.HAS_ACTION) | self.keywords.marks_endings
        if self.keywords.has_whole_transitions:
            return self._transition_roles(is_usable, is_linked, boundaries.ends_episode, by_action)
        return self._observation_roles(is_usable, is_linked, boundaries.ends_episode, by_action)

    def _may_end(self, flags: AnyArray, by_action: bool) -> Bools:
        """Whether neither a row nor any after it says if the episode ended there."""
        is_unknown = has(flags, RowFlag.ENDING_UNKNOWN)
        if not is_unknown.any():
            return is_unknown
        if self.keywords.names_episodes:
            is_unknown &= has(flags, RowFlag.LAST)
        return is_unknown & ~self._boundaries(flags, by_action).ends_episode

    def _is_censored_step(self, is_cut_off: Bools) -> Bools:
        """Of the rows where logging stops, those whose action is known not to have ended it.

        Where most have no action they are last observations. Otherwise an empty one is unknown.
        """
        has_action = has(self.flags, RowFlag.HAS_ACTION)
        is_survived = is_cut_off & ~self._may_end(self.flags, by_action=True)
        mostly_act = (
            2 * self.counts[is_survived & has_action].sum() > self.counts[is_survived].sum()
        )
        return is_survived & (has_action | mostly_act)

    def _observation_roles(
        self, is_usable: Bools, is_linked: Bools, ends_episode: Bools, by_action: bool
    ) -> RowRoles:
        """Where a step's next state is in the next row, if `is_linked` to it."""
        reaches_state = is_step = is_usable & is_linked
        ends = is_usable & ends_episode
        ends_by_action = arrives_at_end = is_end = may_have_ended = np.zeros_like(ends)
        if by_action:
            ends_by_action = ends
            is_step = reaches_state | ends | self._is_censored_step(is_usable & ~is_linked & ~ends)
        else:
            is_end = ends
            next_ends_episode = self._boundaries(self.next_flags, by_action).ends_episode
            arrives_at_end = reaches_state & next_ends_episode
            if not self._precedes_last_observation.any():
                may_have_ended = reaches_state & self._may_end(self.next_flags, by_action)
                may_have_ended |= ~reaches_state & self._may_end(self.flags, by_action)
        return RowRoles(
            is_kept=is_usable,
            opens_episode=self._opens_episode() & is_usable,
            is_step=is_step,
            reaches_state=reaches_state,
            ends_by_action=ends_by_action,
            arrives_at_end=arrives_at_end,
            is_end=is_end,
            may_have_ended=may_have_ended,
            continues=reaches_state,
            is_start_known=True,
        )

    def _transition_roles(
        self, is_usable: Bools, is_linked: Bools, ends_episode: Bools, by_action: bool
    ) -> RowRoles:
        """Where each row holds its next state."""
        may_end = self._may_end(self.flags, by_action)
        if by_action:
            is_step = is_usable & ~may_end
            ends_by_action = is_usable & ends_episode
            reaches_state = is_step & self.has_next_state & ~ends_by_action
        else:
            # With no next state, a row still shows whether its step ended the episode.
            shows_ending = ends_episode | (~has(self.flags, RowFlag.LAST) & ~may_end)
            shows_ending &= self.keywords.marks_endings
            reaches_state = is_step = is_usable & (self.has_next_state | shows_ending)
            ends_by_action = np.zeros_like(is_step)
        opens_episode = self._opens_episode()
        is_unchained = is_usable & ~opens_episode & ~has(self.flags, RowFlag.CHAINED)
        is_order_stated = self.keywords.names_episodes and bool(as_list(self.keywords.step))
        if not self.keywords.names_episodes:
            opens_episode |= is_unchained
        is_chained = has(self.next_flags, RowFlag.CHAINED) & has(self.next_flags, RowFlag.HAS_STATE)
        return RowRoles(
            is_kept=is_usable,
            opens_episode=opens_episode & is_usable,
            is_step=is_step,
            reaches_state=reaches_state,
            ends_by_action=ends_by_action,
            arrives_at_end=reaches_state & ends_episode,
            is_end=np.zeros_like(is_step),
            may_have_ended=reaches_state & may_end,
            continues=reaches_state & self.has_next_state & is_linked & is_chained,
            is_start_known=is_order_stated or not is_unchained.any(),
        )

    def infer_by_action(self, states: list[TypedColumn], actions: list[TypedColumn]) -> bool:
        """Whether the rows that end episodes show that their actions did."""
        boundaries = self._boundaries(self.flags, by_action=False)
        ends = boundaries.ends_episode & ~boundaries.is_surplus
        acts = ends & has(self.flags, RowFlag.HAS_ACTION)
        if self.keywords.has_whole_transitions:
            return self._share(acts & ~self.has_next_state, ends) > 1 / 2
        # With no actions, only a reward shows that the row is a step.
        if not acts.any() or not (actions or self.keywords.reward is not None):
            return False
        moves = self.roles(by_action=False).reaches_state
        if actions:
            acts &= ~_is_placeholder(actions, moves)
        # States that only ever end episodes, with everyday actions, explain the endings.
        is_passing_state = occur_in(states, moves, otherwise=False)
        is_ending_action = ~occur_in(actions, moves, otherwise=True)
        has_discrete_state = any(column.axis is not None for column in states)
        is_unexplained = acts & (is_passing_state | is_ending_action)
        states_explain_endings = has_discrete_state and not is_unexplained.any()
        if self._share(acts, ends) < _FEW_ACTIONS or states_explain_endings:
            return False
        if actions and _is_filler(actions, acts, moves):
            raise InputError(
                f"The rows that end episodes, such as {self._first_place(acts)}, all have the same "
                'action. Say ending="action" (--ending) if it was taken and ended the episode, or '
                'ending="state" if it only fills the row of a last observation.'
            )
        return True

    def _share(self, some: Bools, rows: Bools) -> float:
        return float(self.counts[some].sum() / max(self.counts[rows].sum(), 1))

    def check_endings(self, by_action: bool) -> None:
        """Refuses rows after an ending, and warns if gaps may hide how common endings are."""
        is_last_observation = has(self.next_flags, RowFlag.LAST)
        if by_action:
            is_last_observation &= ~has(self.next_flags, RowFlag.HAS_ACTION)
        resumes = self._precedes_last_observation & ~is_last_observation
        if resumes.any():
            raise InputError(
                f"An episode goes on after its ending in {self._first_place(resumes)}. Remove the "
                "later rows, or add a column to episode= (--episode) that gives them episodes of "
                "their own. If the event does not end an episode, leave terminated= out."
            )
        gaps = self.counts[self.precedes_gap & ~has(self.flags, RowFlag.LAST)].sum()
        if gaps > _FEW_GAPS * self.counts.sum() and has(self.flags, RowFlag.TERMINATED).any():
            warn(
                f"Rows are missing at {counted(gaps, 'gap')}. If a row is likelier to be logged "
                "when it ends an episode, every risk is overstated, and the logs cannot show that. "
                "If so, add the missing rows, with empty cells for what is unknown."
            )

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


def _is_filler(actions: list[TypedColumn], ends: Bools, moves: Bools) -> bool:
    """Whether the ending rows all have one action, which is only one of those that steps take."""
    if any(len(np.unique(column.values[ends])) > 1 for column in actions):
        return False
    is_alike = np.all([column.values == column.values[ends.argmax()] for column in actions], axis=0)
    share = is_alike[moves].mean() if moves.any() else 0.0
    return bool(share > 0 and share ** np.count_nonzero(ends) < _SIGNIFICANCE_LEVEL)


def with_final_reward(reward: Floats, final: Floats) -> Floats:
    """What a finished episode's last observation pays is for the step that reached it."""
    return np.where(np.isnan(final), reward, np.nan_to_num(reward) + final)
