"""A discrete model's probabilities: of one row, of all rows, and of logged transitions."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from mcesid.base.arrays import Floats, shape_of, starts_of
from mcesid.base.checks import require_memory, whole_number
from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.logs.segments import Segments
from mcesid.logs.transitions import Transitions
from mcesid.spaces.labels import Label
from mcesid.tabular.endings import ending_log_probabilities
from mcesid.tabular.model_data import ModelData


def predict(
    data: ModelData, observation: Label, action: Label, step: int | None, history: Any
) -> Floats:
    dynamics = data.dynamics
    if action is None and len(data.actions) == 1:
        action = data.actions.label(0)
    if not isinstance(history, list | tuple | np.ndarray) or any(
        shape_of(pair)[:1] != (2,) for pair in history
    ):
        raise InputError(f"history must be a list of (observation, action) pairs, not {history!r}.")
    states = data.states.indices([*(pair[0] for pair in history), observation])
    actions = data.actions.indices([*(pair[1] for pair in history), action])
    step = len(history) if step is None else whole_number(step, "step", 0)
    data.require_within_horizon(step + 1, "The prediction")
    chances, row = np.zeros(len(data.states)), states[-1:] * len(data.actions) + actions[-1]
    if data.terminal[states[-1]]:
        chances[states[-1]] = 1.0
    elif dynamics.is_markov:
        _, next_states, chances_there = dynamics.rows(step, row, make_team(1))
        chances[next_states] = chances_there
    elif step != len(history):
        raise InputError(
            f"This model depends on the history. Give the {step} earlier pairs as history=."
        )
    else:
        # Score the history once with each possible ending.
        support = dynamics.layout.support
        endings = np.flatnonzero(
            support.contains(row.repeat(len(chances)), np.arange(len(chances)))
        )
        paths = np.column_stack([np.tile(states, (len(endings), 1)), endings])
        record = Transitions(
            **Segments.whole(np.full(len(endings), step + 1), np.zeros(len(endings), dtype=bool)),
            states=data.states,
            actions=data.actions,
            source=paths[:, :-1].ravel(),
            action=np.tile(actions, len(endings)),
            next=paths[:, 1:].ravel(),
            first_state=paths[:, 0],
        )
        logs = dynamics.log_probabilities(data.aligned(record), make_team(1))
        chances[endings] = np.exp(logs[step :: step + 1])
    return chances


def transition_matrix(data: ModelData, sparse: bool, step: int) -> Any:
    dynamics = data.dynamics
    data.require_within_horizon(whole_number(step, "step", 0) + 1, "The matrix")
    support = dynamics.layout.support
    shape = support.states, support.actions, support.states
    require_memory(
        24 * support.size if sparse else 8 * math.prod(shape),
        f"A matrix of {support.size:,} entries" if sparse else f"A dense matrix of shape {shape}",
        "Use predict or what_if, or sparse=True on a model with a Lattice or a sparse support.",
    )
    is_live = np.repeat(~data.terminal, support.actions)
    starts, next_states, chances = dynamics.rows(step, np.flatnonzero(is_live), make_team())
    lengths = np.ones(support.rows, dtype=np.int64)
    lengths[is_live] = np.diff(starts)
    ended = np.flatnonzero(~is_live)
    gaps = starts[ended - np.arange(len(ended))]
    entries = (
        np.insert(chances, gaps, 1.0),
        np.insert(next_states, gaps, ended // support.actions),
    )
    matrix = scipy.sparse.csr_array((*entries, starts_of(lengths)), (support.rows, support.states))
    return matrix if sparse else matrix.toarray().reshape(shape)


def score(data: ModelData, record: Transitions, threads: int | None) -> Floats:
    """The log probability of each step of a record that is aligned with the model."""
    logs = ending_log_probabilities(data.endings, record)
    if (is_move := record.is_move).any():
        logs[is_move] += data.dynamics.log_probabilities(record.moves(), make_team(threads))
    return logs
