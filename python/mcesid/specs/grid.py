"""The columns of a system whose states and actions are enumerated, and batches of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from mcesid.base.arrays import AnyArray, Ints
from mcesid.logs.segments import ENDED, Clock
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Space, Spaces
from mcesid.specs.batch import ModelColumns, StepBatch

_FEWEST_SAMPLED = 300


@dataclass(frozen=True, eq=False)
class Grid(ModelColumns):
    """A table is keyed by its whole states, so it is its own `TableKeys`."""

    spaces: Spaces
    passes_labels: ClassVar[bool] = True

    @classmethod
    def of(cls, spaces: Spaces, clock: Clock | None = None, has_outcome: bool = False) -> Self:
        observations = list(spaces.states.column_names)
        action_columns = list(spaces.actions.column_names)
        return cls(observations, (), action_columns, spaces.actions, has_outcome, clock, spaces)

    @classmethod
    def of_spaces(cls, states: Space, actions: Space) -> Self:
        """With no terminal states."""
        return cls.of(Spaces(states, actions, np.zeros(len(states), dtype=bool)))

    def keys_of(self, table: object, name: str) -> Self:
        return self

    def is_state(self, label: Label) -> bool:
        return self.spaces.states.find(label) >= 0

    def at_states(self, states: Ints, step: int | None = None) -> "GridBatch":
        """Before any action is chosen."""
        return GridBatch(self, step, states, np.zeros_like(states), states)

    def transitions(self, rows: Ints, next_states: Ints, step: int | None = None) -> "GridBatch":
        states, actions = np.divmod(rows, len(self.actions))
        return GridBatch(self, step, states, actions, next_states)

    def every_row(self, step: int | None = None) -> "GridBatch":
        """Each state with each action, staying where it is."""
        rows = np.arange(len(self.spaces.states) * len(self.actions))
        return self.transitions(rows, rows // len(self.actions), step)

    def every_arrival(self, step: int | None = None) -> "GridBatch":
        """Each next state, reached from the first state by the first action."""
        next_states = np.arange(len(self.spaces.states))
        return self.transitions(np.zeros_like(next_states), next_states, step)

    def sample(self, step: int | None = None) -> "GridBatch":
        """Transitions in which every state, action and next state occurs."""
        sizes = len(self.spaces.states), len(self.actions), len(self.spaces.states)
        rng = np.random.default_rng(0)
        states, actions, next_states = (
            rng.permutation(max(_FEWEST_SAMPLED, *sizes)) % size for size in sizes
        )
        return GridBatch(self, step, states, actions, next_states)


@dataclass(frozen=True, eq=False)
class GridBatch(StepBatch):
    columns: Grid
    step: int | None
    states: Ints
    actions: Ints
    next_states: Ints
    outcome: int | None = None  # of every row, if their action ended the episode

    history_advice: ClassVar[str] = 'For earlier steps, fit with family="factored".'

    def __len__(self) -> int:
        return len(self.states)

    def take(self, rows: AnyArray) -> Self:
        return replace(
            self,
            states=self.states[rows],
            actions=self.actions[rows],
            next_states=self.next_states[rows],
        )

    def _groups(self) -> list[tuple[str, Sequence[str], Space, Ints]]:
        """The noun, the columns, the space and the positions of each of a transition's parts."""
        grid = self.columns
        return [
            ("state", grid.observations, grid.spaces.states, self.states),
            ("action", grid.action_columns, grid.actions, self.actions),
            ("next state", grid.next_observations, grid.spaces.states, self.next_states),
        ]

    def column(self, name: str) -> AnyArray:
        for _, names, space, positions in self._groups():
            if name in names:
                values = space.values(positions)
                return values[names.index(name)] if space.width > 1 else values
        outcomes = self.columns.spaces.outcomes or [ENDED]
        label = None if self.outcome is None else outcomes[self.outcome]
        return np.full(len(self), label, dtype=object)

    def describe(self, row: int, names: Sequence[str]) -> str:
        parts = [
            f"{noun} {space.text(positions[row])}"
            for noun, group, space, positions in self._groups()
            if noun == "state" or set(group) & set(names)
        ]
        return ", ".join(parts)

    def states_in(self, keys: Grid, is_next: bool = False) -> Ints:
        return self.next_states if is_next else self.states

    def action_positions(self) -> Ints:
        return self.actions

    def outcome_codes(self) -> AnyArray:
        return np.full(len(self), 0 if self.outcome is None else 1 + self.outcome)

    def terminal_arrivals(self) -> tuple[Ints, Self]:
        rows = np.flatnonzero(self.columns.spaces.terminal[self.next_states])
        arrived = self.take(rows)
        step = None if self.step is None else self.step + 1
        return rows, replace(arrived, states=arrived.next_states, step=step)
