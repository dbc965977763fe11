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
    """Steps whose states and actions are positions in `states` and `actions`."""

    states: Space
    actions: Space
    # One value a step.
    source: Ints
    action: Ints
    next: Ints  # -1 at the last step of an open segment
    reward: Floats | None = None
    elapsed: Floats | None = None  # in periods, if the steps are gaps between uneven visits
    # One value a segment.
    first_state: Ints
    # What the observation after the last step went on to do and earn, where the logs show both.
    last_action: Ints | None = None
    last_reward: Floats | None = None

    @classmethod
    def of(cls, episodes: Episodes) -> "Transitions":
        states, state_of_row = episodes.observations.enumerated
        actions, action_of_row = episodes.actions.enumerated
        departures = episodes.departures
        reward = last_action = last_reward = None
        if episodes.reward is not None:
            reward = episodes.reward[departures]
            last_rows = episodes.last_rows
            last_action = action_of_row[last_rows]
            acts_again = ~episodes.is_open & ~episodes.terminated & (last_action >= 0)
            last_reward = np.where(acts_again, episodes.reward[last_rows], np.nan)
        segment_fields = episodes.segment_fields()
        segment_fields["longest_episode"] = episodes.horizon
        return cls(
            **segment_fields,
            states=states,
            actions=actions,
            source=state_of_row[departures],
            action=action_of_row[departures],
            next=np.append(state_of_row, -1)[episodes.arrivals],
            first_state=state_of_row[episodes.row_starts[:-1]],
            reward=reward,
            elapsed=None if episodes.elapsed is None else episodes.elapsed[departures],
            last_action=last_action,
            last_reward=last_reward,
        )

    def as_episodes(self) -> Episodes:
        row_counts = self.lengths + ~self.is_open
        departures = spans(starts_of(row_counts)[:-1], self.lengths)
        # The only row that no step leaves is a segment's last.
        state_of_row = np.repeat(self.last_state, row_counts)
        state_of_row[departures] = self.source
        action_of_row = np.full(row_counts.sum(), -1)
        action_of_row[departures] = self.action
        reward = None
        if self.reward is not None:
            reward = np.full(row_counts.sum(), np.nan)
            reward[departures] = self.reward
        if reward is not None and self.last_action is not None and self.last_reward is not None:
            is_paid = ~np.isnan(self.last_reward)
            paid_rows = starts_of(row_counts)[1:][is_paid] - 1
            action_of_row[paid_rows] = self.last_action[is_paid]
            reward[paid_rows] = self.last_reward[is_paid]
        return Episodes(
            **self.segment_fields(),
            reward=reward,
            observations=ColumnGroup.in_space(self.states, state_of_row),
            actions=ColumnGroup.in_space(self.actions, action_of_row),
        )

    def content(self) -> tuple[Ints, Ints]:
        return self.row, self.next

    @property
    def row(self) -> Ints:
        """Each step's state and action, as a row of the transition matrix."""
        return self.source * len(self.actions) + self.action

    @cached_property
    def entries(self) -> tuple[Ints, Ints]:
        """The distinct keys row * S + next, ascending, and each step's place. All are moves."""
        return distinct(self.row * len(self.states) + self.next)

    @cached_property
    def links(self) -> tuple[Ints, Ints]:
        """The distinct keys source * S + next, ascending, and each entry's place."""
        rows, next_states = np.divmod(self.entries[0], len(self.states))
        return distinct(rows // len(self.actions) * len(self.states) + next_states)

    @cached_property
    def entry_counts(self) -> Floats:
        """How many times each entry was seen."""
        return self.entry_totals(self.count)

    def entry_totals(self, weights: Floats) -> Floats:
        """For each entry, the sum of its steps' weights."""
        entry_keys, entry_of_step = self.entries
        return totals(entry_of_step, weights, len(entry_keys))

    def link_totals(self, by_entry: Floats) -> Floats:
        link_keys, link_of_entry = self.links
        return totals(link_of_entry, by_entry, len(link_keys))

    def visits(self, weights: Floats | None = None) -> Floats:
        """[states, actions]: the total weight of the steps, which by default is their count."""
        shape = len(self.states), len(self.actions)
        weights = self.count if weights is None else weights
        return totals(self.row, weights, shape[0] * shape[1]).reshape(shape)

    def initial(self) -> Floats:
        """The distribution of the episodes' first states."""
        firsts = self.first_segments
        counts = totals(self.first_state[firsts], self.weight[firsts], len(self.states))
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
        """Each segment's last observation."""
        has_steps = self.lengths > 0
        last_steps = self.starts[1:][has_steps] - 1
        last_state = self.first_state.copy()
        last_state[has_steps] = np.where(
            self.is_open[has_steps], self.source[last_steps], self.next[last_steps]
        )
        return last_state

    def pieces(self, segments: Ints, offsets: Ints, lengths: Ints) -> Self:
        piece_fields, reaches_end = self._cut(segments, offsets, lengths)
        first_steps = self.starts[segments] + offsets
        steps = spans(first_steps, lengths)
        starts_midway = offsets > 0
        first_state = self.first_state[segments]
        first_state[starts_midway] = self.next[first_steps[starts_midway] - 1]
        if self.reward is not None:
            piece_fields["reward"] = self.reward[steps]
        if self.elapsed is not None:
            piece_fields["elapsed"] = self.elapsed[steps]
        if self.last_action is not None and self.last_reward is not None:
            piece_fields["last_action"] = self.last_action[segments]
            piece_fields["last_reward"] = np.where(reaches_end, self.last_reward[segments], np.nan)
        return replace(
            self,
            **piece_fields,
            source=self.source[steps],
            action=self.action[steps],
            next=self.next[steps],
            first_state=first_state,
        )

    def in_spaces(self, states: Space, actions: Space) -> "Transitions":
        """The same steps, numbered as in other spaces with the same labels."""
        if states is self.states and actions is self.actions:
            return self
        is_move = self.next >= 0
        visited = np.concatenate([self.source, self.first_state, self.next[is_move]])
        ends = np.cumsum([len(self.source), len(self.first_state)])
        source, first_state, reached = np.split(states.translate(visited, self.states), ends)
        next_state = self.next.copy()
        next_state[is_move] = reached
        last_action = self.last_action
        last_reward = self.last_reward
        if last_action is not None and last_reward is not None:
            # An unknown last action is no error, since no step takes it. Its reward is dropped.
            translation = np.array([*map(actions.find, self.actions.labels()), -1])
            last_action = translation[last_action]
            last_reward = np.where(last_action >= 0, last_reward, np.nan)
        return replace(
            self,
            states=states,
            actions=actions,
            source=source,
            next=next_state,
            first_state=first_state,
            action=actions.translate(self.action, self.actions),
            last_action=last_action,
            last_reward=last_reward,
        )

    def refuse(self, is_bad: Bools, fault: str) -> None:
        """Raises for the first bad step, if there is one."""
        if not is_bad.any():
            return
        index = int(is_bad.argmax())
        episode = self.episode_names[self.episode[self.segment[index]]]
        details = [
            f"state {self.states.text(self.source[index])}",
            f"action {self.actions.text(self.action[index])}",
        ]
        if self.next[index] >= 0:
            details.append(f"next state {self.states.text(self.next[index])}")
        raise InputError(
            f"Episode {episode!r}, step {self.step[index]} ({', '.join(details)}) {fault}"
        )

    def up_to(self, is_stop: Bools) -> "Transitions":
        """Each episode's first segment, ended on first reaching one of those states."""
        logs = self.take(self.first_segments)
        is_arrival = np.append(is_stop, False)[logs.next]
        lengths = logs.lengths + 1
        np.minimum.at(lengths, logs.segment[is_arrival], logs.position[is_arrival] + 1)
        lengths[is_stop[logs.first_state]] = 0
        cut = logs.shortened((logs.lengths - lengths).clip(min=0))
        is_stopped = lengths <= logs.lengths
        return replace(
            cut, terminated=cut.terminated | is_stopped, is_open=cut.is_open & ~is_stopped
        )

    def stopped_at(self, terminal: Bools) -> "Transitions":
        """The transitions without the padding of episodes that idle in a terminal state."""
        is_padding = terminal[self.source]
        if not is_padding.any():
            return self
        self.refuse(
            is_padding & (self.next != self.source) & (self.next >= 0),
            "leaves a terminal state. Split the episode there, or fit without making it terminal.",
        )
        return self.shortened(np.bincount(self.segment[is_padding], minlength=len(self.lengths)))
