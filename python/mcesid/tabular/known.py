"""A system whose transition matrix is known."""

from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats, Matrix, segment_ids, shape_of, totals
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
    state_count, action_count = _sizes_of(matrix)
    states = declare_for("state", state_space, state_count)
    actions = declare_for("action", action_space, action_count)
    spaces = Spaces(states, actions, declared_terminal(states, terminal))
    table = as_rows(matrix, state_count, action_count, "The matrix")
    support, potentials = _log_entries(table, spaces)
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


def _sizes_of(matrix: Any) -> tuple[int, int]:
    """The numbers of states and of actions."""
    shape = shape_of(matrix)
    if 0 not in shape:
        if len(shape) == 3 and shape[0] == shape[2]:
            return shape[0], shape[1]
        if len(shape) == 2 and shape[0] % shape[1] == 0:
            return shape[1], shape[0] // shape[1]
    raise InputError(
        f"The matrix has shape {shape}; it must be (S, A, S), or sparse with shape (S * A, S). "
        "For one stored as (A, S, S), pass matrix.transpose(1, 0, 2)."
    )


def _log_entries(table: Matrix, spaces: Spaces) -> tuple[Support, Floats]:
    """The entries of a CSR matrix [S * A, S], and their log probabilities."""
    action_count = len(spaces.actions)
    is_live_row = np.repeat(~spaces.terminal, action_count)
    rows = segment_ids(np.diff(table.indptr))
    is_live_entry = is_live_row[rows]
    rows = rows[is_live_entry]
    next_states = table.indices[is_live_entry]
    probabilities = table.data[is_live_entry]

    row_sums = totals(rows, probabilities, len(is_live_row))
    is_bad = is_live_row & ~(np.abs(row_sums - 1) <= ROUNDING)
    is_bad[rows[probabilities < 0]] = True
    if is_bad.any():
        row = int(is_bad.argmax())
        state, action = divmod(row, action_count)
        raise InputError(
            f"The matrix's row for state {spaces.states.label(state)!r} and action "
            f"{spaces.actions.label(action)!r} sums to {row_sums[row]:g}, and its least entry is "
            f"{table[[row]].min():g}. Give probabilities that are 0 or more and sum to 1, or list "
            "the state in terminal=."
        )
    log_probabilities = np.log(probabilities / row_sums[rows])
    del probabilities

    # A terminal state's rows are never used; give it the self-loops that an export shows.
    terminal_rows = np.flatnonzero(~is_live_row)
    rows = np.concatenate([rows, terminal_rows])
    next_states = np.concatenate([next_states, terminal_rows // action_count])
    log_probabilities = np.concatenate([log_probabilities, np.zeros(len(terminal_rows))])
    order = np.argsort(rows, kind="stable")
    support = Support.from_entries(
        len(spaces.states), action_count, rows[order], next_states[order]
    )
    return support, log_probabilities[order]
