"""How a log's steps divide into runs and episodes, whatever each step holds."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints, owners_of, spans, starts_of
from mcesid.base.errors import InputError
from mcesid.spaces.labels import Label

ENDED = "ended"  # the outcome of an ending that the logs do not name


@dataclass(frozen=True)
class Clock:
    """The logs' step column. At step t of any episode it reads `first + t * period`.

    Those are None for dates and labels, and where episodes differ in them.
    """

    column: str
    first: float | None = None
    period: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Segments(ABC):
    """Runs of consecutive steps. An episode is one run, or several if it had gaps."""

    # One value a run.
    lengths: Ints
    is_open: Bools  # no observation follows the last step: it ended the episode, or logging stopped
    terminated: Bools
    outcome: Ints  # into outcomes, where terminated
    first_step: Ints  # within its episode
    episode: Ints  # into episode_names
    logged_by: Ints  # into logged_by_names
    weight: Floats  # how many times the run was seen

    episode_names: Sequence[Label]
    logged_by_names: list[Label]  # [None] if the logging policy is not named
    outcomes: list[Label] | None = None  # None if the logs name none
    reading: dict[str, Any] | None = None  # the keywords that read another table like this one
    clock: Clock | None = None  # None unless one named column orders the rows
    is_aggregated: bool = False  # runs are distinct steps, with first_step 0 if they open episodes
    is_start_known: bool = True
    reward_scatter: float = 0.0  # squared deviations of rewards that tallying averaged away

    @abstractmethod
    def pieces(self, runs: Ints, offsets: Ints, lengths: Ints) -> Self:
        """New runs, each `length` steps of a run from an offset."""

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
            "outcome": zeros,
            "first_step": zeros,
            "episode": np.arange(len(lengths)),
            "logged_by": zeros,
            "weight": np.ones(len(lengths)),
            "episode_names": range(len(lengths)),
            "logged_by_names": [None],
        }

    def structure(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(Segments)}

    def _cut(self, runs: Ints, offsets: Ints, lengths: Ints) -> tuple[dict[str, Any], Bools]:
        """The fields of the pieces, and whether each reaches the end of its run."""
        is_last = offsets + lengths == self.lengths[runs]
        kept = {
            name: getattr(self, name)[runs]
            for name in ("outcome", "episode", "logged_by", "weight")
        }
        return kept | {
            "lengths": lengths,
            "is_open": self.is_open[runs] & is_last,
            "terminated": self.terminated[runs] & is_last,
            "first_step": self.first_step[runs] + offsets,
        }, is_last

    @cached_property
    def starts(self) -> Ints:
        return starts_of(self.lengths)

    @cached_property
    def segment(self) -> Ints:
        return owners_of(self.lengths)

    @cached_property
    def position(self) -> Ints:
        """Each step's place in its run."""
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
        return self.is_open & self.terminated

    @property
    def is_move(self) -> Bools:
        """For each step, whether an observation follows it."""
        return ~self.is_last_of(self.is_open)

    def is_last_of(self, runs: Bools) -> Bools:
        """For each step, whether it is the last of one of these runs."""
        is_last = np.zeros(self.starts[-1], dtype=bool)
        is_last[self.starts[1:][runs & (self.lengths > 0)] - 1] = True
        return is_last

    @property
    def is_transition(self) -> Bools:
        """For each step, whether it is known to lead to a state or to an ending."""
        return ~self.is_last_of(self.is_open & ~self.terminated)

    @property
    def transitions(self) -> float:
        return float(self.weight @ (self.lengths - (self.is_open & ~self.terminated)))

    @cached_property
    def first_segments(self) -> Ints:
        """The runs that begin episodes. One that follows a gap does not."""
        if self.is_aggregated and (self.first_step == 0).any():
            return np.flatnonzero(self.first_step == 0)
        return np.unique(self.episode, return_index=True)[1]

    @property
    def episodes(self) -> int:
        return round(float(self.weight[self.first_segments].sum()))

    def steps(self) -> Iterator[tuple[Ints, Ints]]:
        """For each position in turn, the runs that reach it and their steps there."""
        runs = np.arange(len(self.lengths))
        for position in range(int(self.lengths.max())):
            runs = runs[self.lengths[runs] > position]
            yield runs, self.starts[runs] + position

    def shortened(self, by: AnyArray) -> Self:
        """Each run without that many of its last steps."""
        if not by.any():
            return self
        runs = np.arange(len(self.lengths))
        return self.pieces(runs, np.zeros_like(runs), self.lengths - by)

    def moves(self) -> Self:
        """The steps that an observation follows."""
        return self.shortened(self.is_open)

    def take(self, selection: AnyArray | slice) -> Self:
        runs = np.arange(len(self.lengths))[selection]
        if np.array_equal(runs, np.arange(len(self.lengths))):
            return self
        return self.pieces(runs, np.zeros_like(runs), self.lengths[runs])

    def part(self, shares: AnyArray) -> Self:
        """A share of each step's count. Within a run, those above 0 must be equal."""
        is_kept = shares > 0
        goes_on = is_kept & ~self.is_last_of(self.lengths > 0)
        continues = is_kept & np.append(False, goes_on[:-1])
        firsts = np.flatnonzero(is_kept & ~continues)
        lasts = np.flatnonzero(is_kept & ~np.append(continues[1:], False))
        runs = np.searchsorted(self.starts, firsts, side="right") - 1
        kept = self.pieces(runs, firsts - self.starts[runs], lasts - firsts + 1)
        return replace(kept, weight=kept.weight * shares[firsts])

    def windows(self, size: int) -> Self:
        """Every run cut into consecutive runs of at most `size` steps."""
        pieces = np.maximum(-(-self.lengths // size), 1)
        runs = owners_of(pieces)
        offsets = spans(np.zeros_like(pieces), pieces) * size
        return self.pieces(runs, offsets, np.minimum(self.lengths[runs] - offsets, size))

    def require_transitions(self) -> None:
        if not self.transitions:
            raise InputError(
                "The logs hold no transition. An episode needs two consecutive observations; "
                "check the episode and step columns. If each row is a whole episode, as in a wide "
                "table, a list of paths or a matrix of counts, reshape it to a row a step."
            )


SegmentsT = TypeVar("SegmentsT", bound=Segments)
