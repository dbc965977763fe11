"""Logs as flat integer arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints, owners_of, spans, starts_of, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Space
from mcesid.spaces.support import Support


@dataclass(frozen=True, eq=False)
class Record:
    """Runs of consecutive transitions. An episode is one run, or several if it had gaps."""

    states: Space
    actions: Space
    # One value a transition.
    source: Ints
    action: Ints
    next: Ints
    reward: Floats | None
    # One value a run.
    lengths: Ints
    first_state: Ints
    first_step: Ints  # within its episode
    episode: Ints  # into episode_names
    terminated: Bools
    logger: Ints  # into logger_names
    weight: Floats  # how many times the run was seen

    episode_names: list[Label]
    logger_names: list[Label]  # [None] if the logging policy is not named
    reading: dict[str, Any] | None = None  # the keywords that read another table like this one
    is_tallied: bool = (
        False  # runs are distinct transitions, with first_step 0 if they open episodes
    )

    @classmethod
    def of_runs(
        cls,
        states: Space,
        actions: Space,
        transitions: tuple[Ints, Ints, Ints],
        lengths: Ints,
        first_state: Ints,
        terminated: Bools,
    ) -> "Record":
        """Whole episodes, numbered from 0, from (source, action, next) in episode order."""
        runs = len(lengths)
        zeros = np.zeros(runs, dtype=np.int64)
        return cls(
            states,
            actions,
            *transitions,
            None,
            lengths,
            first_state,
            zeros,
            np.arange(runs),
            terminated,
            zeros,
            np.ones(runs),
            list(range(runs)),
            [None],
        )

    @cached_property
    def starts(self) -> Ints:
        return starts_of(self.lengths)

    @cached_property
    def run(self) -> Ints:
        return owners_of(self.lengths)

    @cached_property
    def position(self) -> Ints:
        """Each transition's place in its run."""
        return np.arange(len(self.source)) - self.starts[self.run]

    @property
    def step(self) -> Ints:
        """Each transition's place in its episode."""
        return self.position + self.first_step[self.run]

    @cached_property
    def row(self) -> Ints:
        return self.source * len(self.actions) + self.action

    @cached_property
    def entries(self) -> tuple[Ints, Ints]:
        """The distinct keys row * S + next, ascending, and each transition's place among them."""
        return distinct(self.row * len(self.states) + self.next)

    @property
    def count(self) -> Floats:
        """How many times each transition was seen."""
        return self.weight[self.run]

    @property
    def last_state(self) -> Ints:
        last = self.first_state.copy()
        last[self.lengths > 0] = self.next[self.starts[1:][self.lengths > 0] - 1]
        return last

    def observation_rows(self) -> tuple[Ints, Ints]:
        """Every observation, run by run, and the one that each transition leaves."""
        departures = np.arange(len(self.source)) + self.run
        states = np.repeat(self.last_state, self.lengths + 1)
        states[departures] = self.source
        return states, departures

    def steps(self) -> Iterator[tuple[Ints, Ints]]:
        """For each position in turn, the runs that reach it and their transitions there."""
        runs = np.arange(len(self.lengths))
        for position in range(int(self.lengths.max())):
            runs = runs[self.lengths[runs] > position]
            yield runs, self.starts[runs] + position

    def visits(self, weights: Floats | None = None) -> Floats:
        """n(o, a)."""
        shape = len(self.states), len(self.actions)
        weights = self.count if weights is None else weights
        return totals(self.row, weights, shape[0] * shape[1]).reshape(shape)

    @cached_property
    def openers(self) -> Ints:
        """The runs that begin episodes. One that follows a gap does not."""
        if self.is_tallied and (self.first_step == 0).any():
            return np.flatnonzero(self.first_step == 0)
        return np.unique(self.episode, return_index=True)[1]

    @property
    def episodes(self) -> int:
        return round(float(self.weight[self.openers].sum()))

    def initial(self) -> Floats:
        counts = totals(self.first_state[self.openers], self.weight[self.openers], len(self.states))
        return counts / counts.sum()

    def pieces(self, runs: Ints, offsets: Ints, lengths: Ints) -> "Record":
        """New runs, each `length` transitions of a run from an offset."""
        firsts = self.starts[runs] + offsets
        kept = spans(firsts, lengths)
        first_state = self.first_state[runs]
        first_state[offsets > 0] = self.next[firsts[offsets > 0] - 1]
        return replace(
            self,
            source=self.source[kept],
            action=self.action[kept],
            next=self.next[kept],
            reward=None if self.reward is None else self.reward[kept],
            lengths=lengths,
            first_state=first_state,
            first_step=self.first_step[runs] + offsets,
            episode=self.episode[runs],
            terminated=self.terminated[runs] & (offsets + lengths == self.lengths[runs]),
            logger=self.logger[runs],
            weight=self.weight[runs],
        )

    def take(self, selection: AnyArray | slice) -> "Record":
        runs = np.arange(len(self.lengths))[selection]
        if np.array_equal(runs, np.arange(len(self.lengths))):
            return self
        return self.pieces(runs, np.zeros_like(runs), self.lengths[runs])

    def part(self, shares: AnyArray) -> "Record":
        """A share of each transition's count. Within a run, those above 0 must be equal."""
        is_kept = shares > 0
        continues = is_kept & np.append(False, is_kept[:-1]) & (self.position > 0)
        firsts = np.flatnonzero(is_kept & ~continues)
        lasts = np.flatnonzero(is_kept & ~np.append(continues[1:], False))
        kept = self.pieces(self.run[firsts], self.position[firsts], lasts - firsts + 1)
        return replace(kept, weight=kept.weight * shares[firsts])

    def windows(self, size: int) -> "Record":
        """Every run cut into consecutive runs of at most `size` transitions."""
        pieces = np.maximum(-(-self.lengths // size), 1)
        runs = owners_of(pieces)
        offsets = spans(np.zeros_like(pieces), pieces) * size
        return self.pieces(runs, offsets, np.minimum(self.lengths[runs] - offsets, size))

    def in_spaces(self, states: Space, actions: Space) -> "Record":
        visited = states.translate(
            np.concatenate([self.source, self.next, self.first_state]), self.states
        )
        source, next_states, first_state = np.split(
            visited, [len(self.source), 2 * len(self.source)]
        )
        action = actions.translate(self.action, self.actions)
        return replace(
            self,
            states=states,
            actions=actions,
            source=source,
            next=next_states,
            first_state=first_state,
            action=action,
        )

    def refuse(self, is_bad: Bools, fault: str) -> None:
        """Raise for the first bad transition, if there is one."""
        if not is_bad.any():
            return
        index = int(is_bad.argmax())
        raise InputError(
            f"Episode {self.episode_names[self.episode[self.run[index]]]!r}, step "
            f"{self.step[index]} (state {self.states.label(self.source[index])!r}, action "
            f"{self.actions.label(self.action[index])!r}, next state "
            f"{self.states.label(self.next[index])!r}) {fault}"
        )

    def require_within(self, support: Support) -> None:
        if support.is_full:
            return
        self.refuse(
            ~support.contains(self.row, self.next),
            "is outside the support: the model gives it probability zero. Widen the support or "
            "the base model, or correct the logs.",
        )

    def stopped_at(self, terminal: Bools) -> "Record":
        """The record without the padding of episodes that idle in a terminal state."""
        idles = terminal[self.source]
        self.refuse(
            idles & (self.next != self.source),
            "leaves a terminal state. Split the episode there, or fit without making it terminal.",
        )
        if not idles.any():
            return self
        runs = np.arange(len(self.lengths))
        lengths = self.lengths - np.bincount(self.run[idles], minlength=len(runs))
        return self.pieces(runs, np.zeros_like(runs), lengths)

    def require_transitions(self) -> None:
        if len(self.source) == 0:
            raise InputError(
                "The logs hold no transition. An episode needs two consecutive observations; "
                "check the episode and step columns."
            )
