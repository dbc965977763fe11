"""How a log's steps divide into segments and episodes, whatever each step holds."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from mcesid.base.arrays import (
    AnyArray,
    Bools,
    Floats,
    Ints,
    segment_ids,
    segment_positions,
    spans,
    starts_of,
)
from mcesid.base.errors import InputError
from mcesid.logs.groups import EpisodeGroups
from mcesid.spaces.labels import Label

ENDED = "ended"  # the outcome of an ending that the logs do not name
_SAME_PERIOD = 0.01  # the share by which a clock may err


@dataclass(frozen=True)
class Clock:
    """The logs' step column. At step t of any episode it reads `first + t * period`.

    Those are None for dates and labels, and where episodes differ in them.
    """

    column: str
    first: float | None = None
    period: float | None = None


@dataclass(frozen=True)
class SamplingPeriod:
    """The length of a step: in seconds for dates and times, and else in the step column's units."""

    length: float
    is_in_seconds: bool

    def __str__(self) -> str:
        unit = " s" if self.is_in_seconds else " on the step column"
        return f"{self.length:.9g}{unit}"

    def is_close_to(self, length: float) -> bool:
        return math.isclose(length, self.length, rel_tol=_SAME_PERIOD)


def time_unit(period: SamplingPeriod | None) -> str:
    if period is None:
        return "samples"
    return "s" if period.is_in_seconds else "time units"


def rate_unit(period: SamplingPeriod | None) -> str:
    if period is None:
        return "a sample"
    return "a second" if period.is_in_seconds else "a time unit"


def effective_weights(weights: Floats, units: Ints | slice = slice(None)) -> Floats:
    """Scaled so that those of the independent `units` add up to Kish's effective sample size."""
    weights = weights / weights.max()  # so that their squares cannot overflow
    of_units = weights[units]
    scaled: Floats = weights * of_units.sum() / (of_units @ of_units)
    return scaled


@dataclass(frozen=True, eq=False, kw_only=True)
class Segments(ABC):
    """Segments of consecutive steps. An episode is one segment, or several if it had gaps."""

    # One value a segment.
    lengths: Ints
    is_open: Bools  # no observation follows the last step: it ended the episode, or logging stopped
    terminated: Bools
    may_have_ended: Bools  # the logs do not say whether the last row ended the episode
    outcome: Ints  # into outcomes, where terminated
    first_step: Ints  # within its episode
    episode: Ints  # into episode_names
    logged_by: Ints  # into logged_by_names
    weight: Floats  # how many times the segment was seen, or else its episode's survey weight

    episode_names: Sequence[Label]
    logged_by_names: list[Label]  # [None] if the logging policy is not named
    outcomes: list[Label] | None = None  # None if the logs name none
    reading: dict[str, Any] | None = None  # the keywords that read another table like this one
    clock: Clock | None = None  # None unless one named column orders the rows
    period: SamplingPeriod | None = None  # None unless that column shows one
    # Whether segments are distinct steps, with first_step 0 if they open episodes.
    is_aggregated: bool = False
    is_weighted: bool = False  # whether the weights are those of whole episodes, and no counts
    is_start_known: bool = True
    reward_scatter: float = 0.0  # squared deviations of rewards that aggregation averaged away
    ending_scatter: float | None = 0.0  # the part of those at endings by the action, if it is known
    longest_episode: int | None = None  # in steps, where the segments do not show it
    # If the reward is a final outcome: the step that pays it, unless the episode ends sooner.
    final_step: int | None = None
    variance_inflation: float = 1.0  # for the empty cells that were filled in
    groups: EpisodeGroups | None = None  # if the segments are counts over many episodes

    @abstractmethod
    def pieces(self, segments: Ints, offsets: Ints, lengths: Ints) -> Self:
        """New segments, each so many steps of one of these segments from an offset."""

    @abstractmethod
    def content(self) -> tuple[Ints, Ints]:
        """Integers that tell steps apart: by what they leave and do, and by what they reach."""

    @staticmethod
    def whole(lengths: Ints, terminated: Bools) -> dict[str, Any]:
        """The fields of unbroken episodes, numbered from 0."""
        zeros = np.zeros_like(lengths)
        return {
            "lengths": lengths,
            "is_open": zeros.astype(bool),
            "terminated": terminated,
            "may_have_ended": zeros.astype(bool),
            "outcome": zeros,
            "first_step": zeros,
            "episode": np.arange(len(lengths)),
            "logged_by": zeros,
            "weight": np.ones(len(lengths)),
            "episode_names": range(len(lengths)),
            "logged_by_names": [None],
        }

    def segment_fields(self) -> dict[str, Any]:
        """The fields that do not depend on what the steps hold."""
        return {field.name: getattr(self, field.name) for field in fields(Segments)}

    def _cut(self, segments: Ints, offsets: Ints, lengths: Ints) -> tuple[dict[str, Any], Bools]:
        """The fields of the pieces, and whether each reaches the end of its segment."""
        reaches_end = offsets + lengths == self.lengths[segments]
        piece_fields = {
            "lengths": lengths,
            "is_open": self.is_open[segments] & reaches_end,
            "terminated": self.terminated[segments] & reaches_end,
            "may_have_ended": self.may_have_ended[segments] & reaches_end,
            "outcome": self.outcome[segments],
            "first_step": self.first_step[segments] + offsets,
            "episode": self.episode[segments],
            "logged_by": self.logged_by[segments],
            "weight": self.weight[segments],
            "groups": self.groups and self.groups.take(segments),
        }
        return piece_fields, reaches_end

    @property
    def has_counts(self) -> bool:
        """Whether a segment may stand for several independent ones."""
        return not self.is_weighted and bool((self.weight != 1).any())

    def with_effective_weights(self) -> Self:
        """Survey weights, scaled to add up to Kish's effective number of episodes."""
        if not self.is_weighted or not len(self.weight):
            return self
        return replace(self, weight=effective_weights(self.weight, self._earliest_segments))

    @cached_property
    def starts(self) -> Ints:
        """Where each segment's steps begin, and where the last one's end."""
        return starts_of(self.lengths)

    @cached_property
    def segment(self) -> Ints:
        """Each step's segment."""
        return segment_ids(self.lengths)

    @cached_property
    def position(self) -> Ints:
        """Each step's place in its segment."""
        return np.arange(self.starts[-1]) - self.starts[self.segment]

    @property
    def step(self) -> Ints:
        """Each step's place in its episode."""
        return spans(self.first_step, self.lengths)

    @property
    def count(self) -> Floats:
        """How many times each step was seen."""
        return np.repeat(self.weight, self.lengths)

    @property
    def ends_by_action(self) -> Bools:
        """For each segment, whether its last action ended the episode."""
        return self.is_open & self.terminated

    @property
    def is_move(self) -> Bools:
        """For each step, whether an observation follows it."""
        return ~self.is_last_of(self.is_open)

    def is_last_of(self, is_chosen: Bools) -> Bools:
        """For each step, whether it is the last of a chosen segment."""
        last_steps = self.starts[1:][is_chosen & (self.lengths > 0)] - 1
        is_last = np.zeros(self.starts[-1], dtype=bool)
        is_last[last_steps] = True
        return is_last

    @property
    def _is_censored(self) -> Bools:
        """For each segment, whether logging stopped before its last step's result was seen."""
        return self.is_open & ~self.terminated

    @property
    def is_transition(self) -> Bools:
        """For each step, whether it is known to lead to a state or to an ending."""
        return ~self.is_last_of(self._is_censored)

    @property
    def transitions(self) -> float:
        """How many were seen."""
        return float(self.weight @ (self.lengths - self._is_censored))

    @property
    def ending_steps(self) -> float:
        """How many steps were seen to end their episodes."""
        return float(self.weight @ (self.terminated & (self.lengths > 0)))

    @cached_property
    def first_segments(self) -> Ints:
        """The segments that begin at an episode's first row, or else as near to it as any do."""
        starts = np.flatnonzero(self.first_step == 0)
        return starts if len(starts) else self._earliest_segments

    @property
    def _earliest_segments(self) -> Ints:
        return np.unique(self.episode, return_index=True)[1]

    @property
    def episodes(self) -> int:
        """How many were seen. With survey weights it is their effective number."""
        segments = self.first_segments if self.is_aggregated else self._earliest_segments
        return round(float(self.weight[segments].sum()))

    def steps(self) -> Iterator[tuple[Ints, Ints]]:
        """For each position in turn, the segments that reach it and their steps there."""
        segments = np.arange(len(self.lengths))
        for position in range(int(self.lengths.max())):
            segments = segments[self.lengths[segments] > position]
            yield segments, self.starts[segments] + position

    def shortened(self, dropped: AnyArray) -> Self:
        """Each segment without that many of its last steps."""
        if not dropped.any():
            return self
        segments = np.arange(len(self.lengths))
        return self.pieces(segments, np.zeros_like(segments), self.lengths - dropped)

    def moves(self) -> Self:
        """The steps that an observation follows."""
        return self.shortened(self.is_open)

    def take(self, selection: AnyArray | slice) -> Self:
        """Some whole segments."""
        segments = np.arange(len(self.lengths))[selection]
        if np.array_equal(segments, np.arange(len(self.lengths))):
            return self
        return self.pieces(segments, np.zeros_like(segments), self.lengths[segments])

    def weighted_subset(self, shares: AnyArray) -> Self:
        """A share of each step's count. Within a segment, those above 0 must be equal."""
        is_kept = shares > 0
        is_linked_to_next = is_kept & ~self.is_last_of(self.lengths > 0)
        continues_piece = is_kept & np.append(False, is_linked_to_next[:-1])
        first_steps = np.flatnonzero(is_kept & ~continues_piece)
        last_steps = np.flatnonzero(is_kept & ~np.append(continues_piece[1:], False))
        segments = np.searchsorted(self.starts, first_steps, side="right") - 1
        offsets = first_steps - self.starts[segments]
        kept = self.pieces(segments, offsets, last_steps - first_steps + 1)
        return replace(kept, weight=kept.weight * shares[first_steps])

    def windows(self, size: int) -> Self:
        """Every segment cut into consecutive segments of at most `size` steps."""
        window_counts = np.maximum((self.lengths - 1) // size + 1, 1)
        segments = segment_ids(window_counts)
        offsets = segment_positions(window_counts) * size
        return self.pieces(segments, offsets, np.minimum(self.lengths[segments] - offsets, size))

    def require_transitions(self) -> None:
        if not self.transitions:
            raise InputError(
                "The logs hold no transition. An episode needs two consecutive observations; "
                "check the episode and step columns. If each row is a whole episode, as in a wide "
                "table, a list of paths or a matrix of counts, reshape it to a row a step."
            )


SegmentsT = TypeVar("SegmentsT", bound=Segments)
