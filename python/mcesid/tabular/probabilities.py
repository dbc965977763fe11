"""A discrete model's probabilities: of one row, of all rows, and of logged transitions."""

import math
from collections.abc import Mapping
from operator import length_hint
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from mcesid.base.arrays import Floats, Ints, shape_of, starts_of
from mcesid.base.checks import require_memory, whole_number
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.logs.read.table import Table
from mcesid.logs.segments import Segments
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Space
from mcesid.tabular.model_data import DiscreteData

_BYTES_A_SPARSE_ENTRY = 24


def _positions(space: Space, labels: Any) -> Ints:
    """With no dimension for one label, and with one for several."""
    if isinstance(labels, pd.DataFrame):
        table = Table.from_frame(labels)
        return space.indices_of_columns(
            [table.column(name).tolist() for name in space.column_names]
        )
    if isinstance(labels, Mapping):
        labels = tuple(labels.get(name) for name in space.column_names)
        return np.array(space.index(labels if len(labels) > 1 else labels[0]))
    is_several = isinstance(labels, list | pd.Series | range)
    is_several |= isinstance(labels, np.ndarray) and labels.ndim > 0
    if is_several and (space.width == 1 or space.find(tuple(labels)) < 0):
        return space.indices(labels)
    return np.array(space.index(tuple(labels) if is_several else labels))


def asked_pairs(data: DiscreteData, observation: Any, action: Any) -> tuple[Ints, Ints]:
    """The positions of the states and of the actions. They broadcast together."""
    if action is None and len(data.actions) == 1:
        action = data.actions.label(0)
    elif action is None and isinstance(observation, pd.DataFrame | Mapping):
        action = observation
    rows = max(map(length_hint, (observation, action)))
    require_memory(8 * rows * len(data.states), "That many predictions", "Ask for fewer.")
    states, actions = _positions(data.states, observation), _positions(data.actions, action)
    if states.ndim and actions.ndim and len(states) != len(actions):
        raise InputError(
            f"There are {len(states):,} states and {len(actions):,} actions. Match them."
        )
    return states, actions


def predict(data: DiscreteData, state: int, action: int, step: int | None, history: Any) -> Floats:
    dynamics = data.dynamics
    is_sequence = isinstance(history, list | tuple | np.ndarray)
    if not is_sequence or any(shape_of(pair)[:1] != (2,) for pair in history):
        raise InputError(f"history must be a list of (observation, action) pairs, not {history!r}.")
    states = np.append(data.states.indices(pair[0] for pair in history), state)
    actions = np.append(data.actions.indices(pair[1] for pair in history), action)
    step = len(history) if step is None else whole_number(step, "step", 0)
    data.require_within_horizon(step + 1, "The prediction")
    row = states[-1:] * len(data.actions) + actions[-1]
    probabilities = np.zeros(len(data.states))
    if data.terminal[states[-1]]:
        probabilities[states[-1]] = 1.0
    elif dynamics.is_markov:
        _, next_states, entries = dynamics.rows(step, row, make_team(1))
        probabilities[next_states] = entries
    elif step != len(history):
        raise InputError(
            f"This model depends on the history. Give the {step} earlier pairs as history=."
        )
    else:
        every_state = np.arange(len(data.states))
        is_possible = dynamics.layout.support.contains(row.repeat(len(every_state)), every_state)
        probabilities[is_possible] = _after_history(data, states, actions, every_state[is_possible])
    return probabilities


def _after_history(data: DiscreteData, states: Ints, actions: Ints, next_states: Ints) -> Floats:
    """The history is scored once with each next state at its end."""
    count = len(next_states)
    steps = len(actions)
    paths = np.column_stack([np.tile(states, (count, 1)), next_states])
    transitions = Transitions(
        **Segments.whole(np.full(count, steps), np.zeros(count, dtype=bool)),
        states=data.states,
        actions=data.actions,
        source=paths[:, :-1].ravel(),
        action=np.tile(actions, count),
        next=paths[:, 1:].ravel(),
        first_state=paths[:, 0],
    )
    log_probabilities = data.dynamics.log_probabilities(data.aligned(transitions), make_team(1))
    return np.exp(log_probabilities[steps - 1 :: steps])


def transition_matrix(data: DiscreteData, sparse: bool, step: int) -> Any:
    dynamics = data.dynamics
    data.require_within_horizon(whole_number(step, "step", 0) + 1, "The matrix")
    support = dynamics.layout.support
    shape = support.states, support.actions, support.states
    remedy = "Use predict or what_if, or sparse=True on a model with a Lattice or a sparse support."
    if sparse:
        size_bytes = _BYTES_A_SPARSE_ENTRY * support.size
        require_memory(size_bytes, f"A matrix of {support.size:,} entries", remedy)
    else:
        require_memory(8 * math.prod(shape), f"A dense matrix of shape {shape}", remedy)
    is_live = data.is_live_row
    starts, next_states, probabilities = dynamics.rows(step, np.flatnonzero(is_live), make_team())
    lengths = np.ones(support.rows, dtype=np.int64)
    lengths[is_live] = np.diff(starts)
    # A terminal state's row has a single entry, a self-loop, which goes between the live rows.
    terminal_rows = np.flatnonzero(~is_live)
    live_rows_before = terminal_rows - np.arange(len(terminal_rows))
    insertions = starts[live_rows_before]
    probabilities = np.insert(probabilities, insertions, 1.0)
    next_states = np.insert(next_states, insertions, terminal_rows // support.actions)
    matrix = scipy.sparse.csr_array(
        (probabilities, next_states, starts_of(lengths)), (support.rows, support.states)
    )
    return matrix if sparse else matrix.toarray().reshape(shape)


def score(data: DiscreteData, transitions: Transitions, threads: int | None) -> Floats:
    """The log probability of each step. The transitions must be aligned with the model."""
    log_probabilities = data.endings.log_probabilities(transitions)
    is_move = transitions.is_move
    if is_move.any():
        moves = transitions.moves()
        log_probabilities[is_move] += data.dynamics.log_probabilities(moves, make_team(threads))
    return log_probabilities
