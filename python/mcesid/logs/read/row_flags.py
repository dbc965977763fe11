"""What each sorted row shows of itself and of its neighbours, as bits."""

from dataclasses import dataclass
from enum import IntFlag, auto

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats


class RowFlag(IntFlag):
    """Neighbours are in the same named episode. With no names, the whole table is one."""

    FIRST = auto()
    LAST = auto()
    TERMINATED = auto()
    AFTER_TERMINATED = auto()
    TRUNCATED = auto()
    AFTER_TRUNCATED = auto()
    IN_TERMINATED_EPISODE = auto()  # kept only on rows that may be the last
    REPEAT = auto()  # of the terminated row before it
    BEFORE_REPEAT = auto()
    CHAINED = auto()  # a whole transition that may leave from where the last one arrived
    HAS_STATE = auto()
    HAS_ACTION = auto()
    ENDING_UNKNOWN = auto()  # its cell in `terminated` is empty


def has(flags: AnyArray, wanted: RowFlag) -> Bools:
    """Whether each row has any of the wanted flags."""
    return flags & wanted.value != 0


def previous(values: Bools) -> Bools:
    return np.append(False, values[:-1])


def _is_empty(cells: AnyArray) -> Bools:
    return np.isnan(cells) if cells.dtype.kind == "f" else cells < 0


@dataclass(frozen=True)
class SortedRows:
    """Rows in order of episode and step. Columns of states need only be comparable."""

    is_first: Bools
    terminated: Bools
    is_ending_unknown: Bools
    in_terminated_episode: Bools
    truncated: Bools
    states: list[AnyArray]
    next_states: list[AnyArray]  # empty unless each row is a whole transition
    has_state: Bools
    has_action: Bools
    counts: Floats | None

    def flags(self, names_episodes: bool) -> AnyArray:
        flags = np.zeros(len(self.is_first), dtype=np.uint16)

        def set_flag(flag: RowFlag, rows: Bools) -> None:
            np.bitwise_or(flags, rows * np.uint16(flag), out=flags)

        is_last = np.append(self.is_first[1:], True)
        may_be_last = is_last | self.terminated
        set_flag(RowFlag.FIRST, self.is_first)
        set_flag(RowFlag.LAST, is_last)
        set_flag(RowFlag.HAS_STATE, self.has_state)
        set_flag(RowFlag.HAS_ACTION, self.has_action)
        set_flag(RowFlag.ENDING_UNKNOWN, self.is_ending_unknown)
        set_flag(RowFlag.IN_TERMINATED_EPISODE, self.in_terminated_episode & may_be_last)
        if self.terminated.any():
            after_terminated = self._follows(self.terminated)
            set_flag(RowFlag.TERMINATED, self.terminated)
            set_flag(RowFlag.AFTER_TERMINATED, after_terminated)
            # Two unnamed episodes of one whole transition may well be alike.
            if names_episodes or not self.next_states:
                has_same_state = self._equals_previous(self.states, self.states)
                is_repeat = self.terminated & after_terminated & has_same_state
                set_flag(RowFlag.REPEAT, is_repeat)
                set_flag(RowFlag.BEFORE_REPEAT, np.append(is_repeat[1:], False))
        if self.truncated.any():
            set_flag(RowFlag.TRUNCATED, self.truncated)
            set_flag(RowFlag.AFTER_TRUNCATED, self._follows(self.truncated))
        if self.next_states and (names_episodes or self.counts is None):
            counts = [] if self.counts is None else [self.counts]
            is_chained = self._equals_previous(self.states + counts, self.next_states + counts)
            set_flag(RowFlag.CHAINED, is_chained)
        return flags

    def _follows(self, rows: Bools) -> Bools:
        return previous(rows) & ~self.is_first

    def _equals_previous(self, columns: list[AnyArray], previous_columns: list[AnyArray]) -> Bools:
        """Whether no cell of `columns` differs from the previous row's in `previous_columns`."""
        is_equal = ~self.is_first
        for column, previous_column in zip(columns, previous_columns, strict=True):
            cells = column[1:]
            earlier = previous_column[:-1]
            is_equal[1:] &= (cells == earlier) | _is_empty(cells) | _is_empty(earlier)
        return is_equal
