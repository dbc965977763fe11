"""Episodes with their states and actions enumerated, as flat integer arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, spans, starts_of, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError
from mcesid.logs.columns import ColumnGroup
from mcesid.logs.episodes import Episodes
from mcesid.logs.segments import Segments
from mcesid.spaces.space import Space
from mcesid.spaces.support import Support


@dataclass(frozen=True, eq=False, kw_only=True)
class Transitions(Segments):
    states: Space
    actions: Space
    # One value a step.
    source: Ints
    action: Ints
    next: Ints  # -1 at the last step of an open run
    reward: Floats | None = None
    # One value a run.
    first_state: Ints
    # What the observation after the last step went on to do and earn, where the logs show both.
    last_action: Ints | None = None
    last_reward: Floats | None = None

    @classmethod
    def of(cls, episodes: Episodes) -> "Transitions":
        (states, observed), (actions, taken) = (
            episodes.observations.enumerated,
            episodes.actions.enumerated,
        )
        rows, lasts, reward = episodes.departures, episodes.row_starts[1:] - 1, episodes.reward
        is_spare = ~episodes.is_open & ~episodes.terminated & (taken[lasts] >= 0)
        return cls(
            **episodes.structure(),
            states=states,
            actions=actions,
            source=observed[rows],
            action=taken[rows],
            next=np.append(observed, -1)[episodes.arrivals],
            first_state=observed[episodes.row_starts[:-1]],
            reward=None if reward is None else reward[rows],
            last_action=None if reward is None else taken[lasts],
            last_reward=None if reward is None else np.where(is_spare, reward[lasts], np.nan),
        )

    def as_episodes(self) -> Episodes:
        """Without any rewards."""
        rows = self.lengths + ~self.is_open
        departures = spans(starts_of(rows)[:-1], self.lengths)
        observed, taken = np.repeat(self.last_state, rows), np.full(rows.sum(), -1)
        observed[departures], taken[departures] = self.source, self.action
        return Episodes(
            **self.structure(),
            observations=ColumnGroup.in_space(self.states, observed),
            actions=ColumnGroup.in_space(self.actions, taken),
        )

    def content(self) -> tuple[Ints, Ints]:
        return self.row, self.next

    @property
    def row(self) -> Ints:
        return self.source * len(self.actions) + self.action

    @cached_property
    def entries(self) -> tuple[Ints, Ints]:
        """The distinct keys row * S + next, ascending, and each step's place. All are moves."""
        return distinct(self.row * len(self.states) + self.next)

    def visits(self, weights: Floats | None = None) -> Floats:
        """n(o, a)."""
        shape = len(self.states), len(self.actions)
        weights = self.count if weights is None else weights
        return totals(self.row, weights, shape[0] * shape[1]).reshape(shape)

    def initial(self) -> Floats:
        counts = totals(
            self.first_state[self.first_segments],
            self.weight[self.first_segments],
            len(self.states),
        )
        return counts / counts.sum()

    def require_within(self, support: Support) -> None:
        if support.is_full:
            return
        moves = self.moves()
        moves.refuse(
            ~support.contains(moves.row, moves.next),
            "is outside the support: the model gives it probability zero. Widen the support or "
            "the base model, or correct the logs.",
        )

    @property
    def last_state(self) -> Ints:
        """Each run's last observation."""
        last, has_steps = self.first_state.copy(), self.lengths > 0
        steps = self.starts[1:][has_steps] - 1
        last[has_steps] = np.where(self.is_open[has_steps], self.source[steps], self.next[steps])
        return last

    def pieces(self, runs: Ints, offsets: Ints, lengths: Ints) -> Self:
        cut, is_last = self._cut(runs, offsets, lengths)
        firsts = self.starts[runs] + offsets
        kept = spans(firsts, lengths)
        first_state = self.first_state[runs]
        first_state[offsets > 0] = self.next[firsts[offsets > 0] - 1]
        if self.reward is not None:
            cut["reward"] = self.reward[kept]
        if self.last_action is not None and self.last_reward is not None:
            cut["last_action"] = self.last_action[runs]
            cut["last_reward"] = np.where(is_last, self.last_reward[runs], np.nan)
        return replace(
            self,
            **cut,
            source=self.source[kept],
            action=self.action[kept],
            next=self.next[kept],
            first_state=first_state,
        )

    def in_spaces(self, states: Space, actions: Space) -> "Transitions":
        if states is self.states and actions is self.actions:
            return self
        is_move, reached = self.next >= 0, self.next.copy()
        visited = np.concatenate([self.source, self.first_state, self.next[is_move]])
        source, first_state, reached[is_move] = np.split(
            states.translate(visited, self.states),
            np.cumsum([len(self.source), len(self.first_state)]),
        )
        last_action, last_reward = self.last_action, self.last_reward
        if last_action is not None and last_reward is not None:
            known = np.array([*map(actions.find, self.actions.labels()), -1])
            last_action = known[last_action]
            last_reward = np.where(last_action >= 0, last_reward, np.nan)
        return replace(
            self,
            states=states,
            actions=actions,
            source=source,
            next=reached,
            first_state=first_state,
            action=actions.translate(self.action, self.actions),
            last_action=last_action,
            last_reward=last_reward,
        )

    def refuse(self, is_bad: Bools, fault: str) -> None:
        """Raise for the first bad step, if there is one."""
        if not is_bad.any():
            return
        index = int(is_bad.argmax())
        reached = self.next[index]
        raise InputError(
            f"Episode {self.episode_names[self.episode[self.segment[index]]]!r}, step "
            f"{self.step[index]} (state {self.states.text(self.source[index])}, action "
            f"{self.actions.text(self.action[index])}"
            f"{f', next state {self.states.text(reached)}' if reached >= 0 else ''}) {fault}"
        )

    def stopped_at(self, terminal: Bools) -> "Transitions":
        """The record without the padding of episodes that idle in a terminal state."""
        if not (idles := terminal[self.source]).any():
            return self
        self.refuse(
            idles & (self.next != self.source) & (self.next >= 0),
            "leaves a terminal state. Split the episode there, or fit without making it terminal.",
        )
        return self.shortened(np.bincount(self.segment[idles], minlength=len(self.lengths)))
