"""A system whose transition matrix is known."""

from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import owners_of, shape_of, totals
from mcesid.base.checks import ROUNDING
from mcesid.base.errors import InputError
from mcesid.optimise.report import Report
from mcesid.spaces.declared import declare_for
from mcesid.spaces.space import Spaces
from mcesid.spaces.support import Support, as_rows
from mcesid.specs.matrices import labelled_matrix
from mcesid.specs.starts import as_start
from mcesid.specs.terminal import declared_terminal
from mcesid.tabular.dynamics.markov import MarkovDynamics
from mcesid.tabular.endings import EndingModel
from mcesid.tabular.features.layouts import EntryLayout
from mcesid.tabular.model_data import DiscreteData


def known_system(
    matrix: Any, initial: Any, terminal: Any, state_space: Any, action_space: Any
) -> DiscreteData:
    if isinstance(matrix, pd.DataFrame):
        matrix, state_space, action_space = labelled_matrix(matrix, state_space, action_space)
    shape = shape_of(matrix)
    is_cube = len(shape) == 3 and shape[0] == shape[2]
    if 0 in shape or not (is_cube or (len(shape) == 2 and shape[0] % shape[1] == 0)):
        raise InputError(
            f"The matrix has shape {shape}; it must be (S, A, S), or sparse with shape (S * A, S). "
            "For one stored as (A, S, S), pass matrix.transpose(1, 0, 2)."
        )
    states = declare_for("state", state_space, shape[-1])
    actions = declare_for("action", action_space, shape[1] if is_cube else shape[0] // shape[1])
    spaces = Spaces(states, actions, declared_terminal(states, terminal))
    table = as_rows(matrix, len(states), len(actions), "The matrix")

    is_live = np.repeat(~spaces.terminal, len(actions))
    rows = owners_of(np.diff(table.indptr))
    rows, next_states, probabilities = (
        part[is_live[rows]] for part in (rows, table.indices, table.data)
    )
    sums = totals(rows, probabilities, len(is_live))
    is_bad = is_live & ~(np.abs(sums - 1) <= ROUNDING)
    is_bad[rows[probabilities < 0]] = True
    if is_bad.any():
        row = int(is_bad.argmax())
        state, action = divmod(row, len(actions))
        raise InputError(
            f"The matrix's row for state {states.label(state)!r} and action "
            f"{actions.label(action)!r} sums to {sums[row]:g}, and its least entry is "
            f"{table[[row]].min():g}. Give probabilities that are 0 or more and sum to 1, or list "
            "the state in terminal=."
        )
    # A terminal state's rows are never used; give it the ones that an export shows.
    ended = np.flatnonzero(~is_live)
    order = np.argsort(np.concatenate([rows, ended]), kind="stable")
    support = Support.listing(
        len(states),
        len(actions),
        np.concatenate([rows, ended])[order],
        np.concatenate([next_states, ended // len(actions)])[order],
    )
    potentials = np.concatenate([np.log(probabilities / sums[rows]), np.zeros(len(ended))])[order]
    layout = EntryLayout(support)
    return DiscreteData(
        states=states,
        actions=actions,
        dynamics=MarkovDynamics(layout, potentials, np.zeros((1, len(states)))),
        initial=as_start(spaces, initial),
        terminal=spaces.terminal,
        endings=EndingModel.only_terminal(spaces),
        theta=np.zeros(0),
        report=Report("a known matrix", True, "nothing was fitted", operator=layout.name),
    )
