"""The episode rules: which rows are steps, where runs break, and how episodes end.

They see a row only through its marks and those of the row after it. So they apply alike to a whole
table, and to a count of the kinds of row in one that was read by parts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntFlag, auto
from functools import cached_property

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats
from mcesid.base.errors import warn
from mcesid.logs.columns import TypedColumn, occur_in
from mcesid.logs.read.cells import MISSING_MARKS
from mcesid.logs.read.keywords import Keywords
from mcesid.logs.read.typed_columns import Place


class Mark(IntFlag):
    """What a row shows of itself and of its neighbours in the same named episode."""

    FIRST = auto()
    LAST = auto()
    FLAGGED = auto()
    AFTER_FLAG = auto()
    TRUNCATED = auto()
    AFTER_TRUNCATION = auto()
    IN_FLAGGED_EPISODE = auto()  # kept only on rows that may be the last
    REPEAT = auto()  # of the flagged row before it
    BEFORE_REPEAT = auto()
    CHAINED = auto()  # a whole transition that leaves from where the last one arrived
    HAS_STATE = auto()
    HAS_ACTION = auto()


def previous(values: Bools) -> Bools:
    return np.append(False, values[:-1])


def _following(values: Bools) -> Bools:
    return np.append(values[1:], False)


def has(marks: AnyArray, mark: Mark) -> Bools:
    return marks & mark.value != 0


@dataclass(frozen=True)
class SortedRows:
    """Rows in order of episode and step. Columns of states and actions need only be comparable."""

    is_first: Bools
    flagged: Bools
    in_flagged_episode: Bools
    truncated: Bools
    states: list[AnyArray]
    next_states: list[AnyArray]  # empty unless each row is a whole transition
    has_state: Bools
    has_action: Bools
    counts: Floats | None

    def _same_as_last(self, these: list[AnyArray], last: list[AnyArray]) -> Bools:
        same = [own[1:] == other[:-1] for own, other in zip(these, last, strict=True)]
        return np.append(False, np.all(same, axis=0)) & ~self.is_first

    def marks(self, names_episodes: bool) -> AnyArray:
        is_last = np.append(self.is_first[1:], True)
        found = {
            Mark.FIRST: self.is_first,
            Mark.LAST: is_last,
            Mark.HAS_STATE: self.has_state,
            Mark.HAS_ACTION: self.has_action,
            Mark.IN_FLAGGED_EPISODE: self.in_flagged_episode & (is_last | self.flagged),
        }
        if self.flagged.any():
            after_flag = previous(self.flagged) & ~self.is_first
            found |= {Mark.FLAGGED: self.flagged, Mark.AFTER_FLAG: after_flag}
            # Two unnamed episodes of one whole transition may well be alike.
            if names_episodes or not self.next_states:
                repeats = self.flagged & after_flag & self._same_as_last(self.states, self.states)
                found |= {Mark.REPEAT: repeats, Mark.BEFORE_REPEAT: _following(repeats)}
        if self.truncated.any():
            found[Mark.TRUNCATED] = self.truncated
            found[Mark.AFTER_TRUNCATION] = previous(self.truncated) & ~self.is_first
        if self.next_states and (names_episodes or self.counts is None):
            counts = [] if self.counts is None else [self.counts]
            found[Mark.CHAINED] = self._same_as_last(
                self.states + counts, self.next_states + counts
            )
        marks = np.zeros(len(is_last), dtype=np.uint16)
        for mark, is_set in found.items():
            marks |= is_set * np.uint16(mark.value)
        return marks


@dataclass(frozen=True)
class Verdicts:
    """For each row."""

    is_kept: Bools
    opens: Bools  # an episode
    is_step: Bools
    reaches: Bools  # the step's next state is known
    ends_by_action: Bools
    arrives_at_end: Bools  # the step's next state is the episode's last
    is_end: Bools  # the row is such a last observation
    continues: Bools  # the next row is in the same run
    is_start_known: bool


@dataclass(frozen=True)
class Rules:
    keywords: Keywords
    marks: AnyArray
    next_marks: AnyArray
    is_gap: Bools  # to the next row
    has_next_state: Bools
    counts: Floats
    place: Place

    @cached_property
    def _flags_mark_rows(self) -> bool:
        """Otherwise a flag is on every row of an episode that ended."""
        changes = has(self.marks, Mark.FLAGGED) != has(self.marks, Mark.AFTER_FLAG)
        return bool((changes & ~has(self.marks, Mark.FIRST)).any())

    @property
    def _flags_part_episodes(self) -> bool:
        given = self.keywords
        is_stated = given.ending == "action" or given.count is not None
        return not given.names_episodes and (self._flags_mark_rows or is_stated)

    def _standing(self, marks: AnyArray, by_action: bool) -> tuple[Bools, Bools, Bools]:
        """Whether each row is surplus, whether it closes a run, and whether it ends an episode."""
        nothing, flagged = Mark(0), has(marks, Mark.FLAGGED)
        closing = Mark.LAST if self.keywords.names_episodes else Mark.LAST | Mark.TRUNCATED
        if self._flags_part_episodes:
            surplus = nothing if by_action else Mark.REPEAT
            return has(marks, surplus), has(marks, closing) | flagged, flagged
        if self._flags_mark_rows and by_action:
            return flagged & has(marks, Mark.AFTER_FLAG), has(marks, closing) | flagged, flagged
        closes = has(marks, closing | (Mark.BEFORE_REPEAT if self._flags_mark_rows else nothing))
        surplus = Mark.REPEAT if self._flags_mark_rows else nothing
        return has(marks, surplus), closes, closes & has(marks, Mark.IN_FLAGGED_EPISODE)

    def _is_cut(self) -> Bools:
        """A truncation cuts a named episode, unless the next row is flagged too or closes it."""
        is_closing = has(self.next_marks, Mark.LAST) & ~has(self.next_marks, Mark.HAS_ACTION)
        goes_on = has(self.next_marks, Mark.TRUNCATED) | is_closing
        return has(self.marks, Mark.TRUNCATED) & ~goes_on

    def judge(self, by_action: bool) -> Verdicts:
        marks, given = self.marks, self.keywords
        surplus, closes, ends = self._standing(marks, by_action)
        is_kept = has(marks, Mark.HAS_STATE) & ~surplus & (self.counts > 0)
        acts = is_kept & has(marks, Mark.HAS_ACTION)
        is_linked = ~closes & ~self.is_gap & ~self._is_cut()
        opens = has(marks, Mark.FIRST)
        if not given.names_episodes:
            after = Mark.AFTER_FLAG if self._flags_part_episodes else Mark(0)
            opens = opens | has(marks, after | Mark.AFTER_TRUNCATION)
        ends_by_action, is_start_known = acts & ends & by_action, True
        if given.has_whole_transitions:
            reaches = acts & self.has_next_state & ~ends_by_action
            is_kept = is_step = acts if by_action else reaches
            arrives_at_end, is_end = reaches & ends, np.zeros_like(ends)
            continues = reaches & is_linked & has(self.next_marks, Mark.CHAINED)
            is_loose = is_kept & ~opens & ~has(marks, Mark.CHAINED)
            is_start_known = not is_loose.any() or (given.names_episodes and given.step is not None)
            opens = opens if given.names_episodes else opens | is_loose
        else:
            continues = reaches = acts & is_linked & has(self.next_marks, Mark.HAS_STATE)
            is_step, is_end = acts if by_action else reaches, is_kept & ends & ~ends_by_action
            next_acts = has(self.next_marks, Mark.HAS_ACTION) & by_action
            arrives_at_end = reaches & self._standing(self.next_marks, by_action)[2] & ~next_acts
        return Verdicts(
            is_kept,
            opens & is_kept,
            is_step,
            reaches,
            ends_by_action,
            arrives_at_end,
            is_end,
            continues,
            is_start_known,
        )

    def is_ended_by_action(self, states: list[TypedColumn], actions: list[TypedColumn]) -> bool:
        """What `ending` says, or else what the flagged rows show."""
        given = self.keywords
        if given.ending != "auto" or not given.has_flags:
            return given.ending == "action"
        surplus, _, ends = self._standing(self.marks, by_action=False)
        ends = ends & ~surplus & has(self.marks, Mark.HAS_STATE)
        acts = (
            ends & has(self.marks, Mark.HAS_ACTION) & bool(actions or given.has_whole_transitions)
        )
        if not acts.any():
            return False
        if given.has_whole_transitions:
            acts &= ~self.has_next_state
            is_needed = True
        else:
            moves = self.judge(by_action=False).reaches
            acts &= ~_is_filler(actions, moves)
            is_passed = occur_in(states, moves, otherwise=False)
            is_needed = bool((acts & (is_passed | ~occur_in(actions, moves, otherwise=True))).any())
        if not is_needed or 2 * self.counts[acts].sum() <= self.counts[ends].sum():
            return False
        warn(
            f"The rows that end episodes, such as {self.place(int(acts.argmax()))}, are read as "
            "steps "
            'whose action ended the episode. Say ending="action" (--ending) to confirm that, or '
            'ending="state" if each is only a last observation.'
        )
        return True

    def warn_of_losses(self, by_action: bool, column_of: Callable[[int], str]) -> None:
        """`column_of` names a row's empty column."""
        marks, counts = self.marks, np.nan_to_num(self.counts, nan=1.0)
        surplus, closes, ends = self._standing(marks, by_action)
        is_whole = self.keywords.has_whole_transitions
        lacks_action = ~has(marks, Mark.HAS_ACTION) & (is_whole | ~closes)
        lacks_next = is_whole & ~self.has_next_state & ~(ends & by_action)
        is_empty = ~has(marks, Mark.HAS_STATE) | lacks_action | lacks_next | np.isnan(self.counts)
        if empty := counts[is_empty & ~surplus].sum():
            first = int((is_empty & ~surplus).argmax())
            warn(
                f"The record was split at {empty:,.0f} empty cell{'s' * int(empty > 1)}, the "
                f"first in column {column_of(first)!r} of {self.place(first)}. No transition is "
                "taken across one."
            )
        if surplus.any():
            warn(
                f"{counts[surplus].sum():,.0f} rows repeat the ending of their episode, the first "
                f"in {self.place(int(surplus.argmax()))}. They are left out; remove them from the "
                "logs."
            )
        resumes = ends & ~has(marks, Mark.LAST) & ~has(self.next_marks, Mark.FLAGGED)
        if self.keywords.names_episodes and resumes.any():
            warn(
                f"Episodes go on after {counts[resumes].sum():,.0f} endings, first after "
                f"{self.place(int(resumes.argmax()))}. The later rows are learnt from, but not as "
                "starts. Remove them, or give them episodes of their own."
            )


def _is_filler(actions: list[TypedColumn], moves: Bools) -> Bools:
    """An action such as -1 or "none" that no step takes is how some logs write an empty cell."""
    is_filler = ~occur_in(actions, moves, otherwise=True)
    for column in actions:
        if column.axis is not None:
            are_marks = [str(own).lower() in {"-1", *MISSING_MARKS} for own in column.axis.labels]
            is_filler &= np.array([*are_marks, False])[column.values]
    return is_filler


def with_final_reward(reward: Floats, final: Floats) -> Floats:
    """What a finished episode's last observation pays is for the step that reached it."""
    return np.where(np.isnan(final), reward, np.nan_to_num(reward) + final)
