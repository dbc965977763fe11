"""A transition matrix given as a frame, whose labels say where each entry belongs."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.errors import InputError
from mcesid.spaces.declared import declare_for
from mcesid.spaces.labels import Label, identity, plain


def labelled_matrix(
    frame: pd.DataFrame, state_space: Any, action_space: Any
) -> tuple[Any, Any, Any]:
    """The array [S * A, S], and the two spaces: as declared, or else from the labels.

    Rows are indexed by the state, or by the state and the action, and columns by the next state.
    """
    if _has_states_in_first_column(frame):
        frame = frame.set_index(frame.columns[0])
    has_default_index = frame.index.equals(pd.RangeIndex(len(frame)))
    is_square = len(frame) == frame.shape[1]
    if has_default_index and (not is_square or frame.columns.equals(frame.index)):
        return frame.to_numpy(), state_space, action_space

    index: Any = frame.index
    has_actions = index.nlevels > frame.columns.nlevels
    row_states = index.droplevel(-1) if has_actions else index
    row_actions = index.get_level_values(-1) if has_actions else pd.Index([0] * len(frame))
    if has_default_index and _identities(frame.columns) != set(index):
        row_states = frame.columns  # the rows have no labels of their own
    if state_space is None:
        state_space = _labels_of(row_states)
    if action_space is None and has_actions:
        action_space = _labels_of(row_actions)
    states = declare_for("state", state_space, frame.shape[1])
    actions = declare_for("action", action_space, row_actions.nunique())

    rows = states.indices(row_states) * len(actions)
    if has_actions:
        rows += actions.indices(row_actions)
    columns = states.indices(frame.columns)
    has_each_row_once = len(rows) == len(set(rows)) == len(states) * len(actions)
    if not has_each_row_once or len(set(columns)) != len(states):
        raise InputError(
            "The matrix needs one row for each state and action, and one column for each state."
        )
    return frame.to_numpy()[np.argsort(rows)][:, np.argsort(columns)], state_space, action_space


def _has_states_in_first_column(frame: pd.DataFrame) -> bool:
    """As a square matrix has, if its file was read without index_col."""
    if len(frame) == 0 or frame.shape[1] != len(frame) + 1:
        return False
    return _identities(frame.iloc[:, 0]) == _identities(frame.columns[1:])


def _identities(labels: Iterable[Any]) -> set[Hashable]:
    return {identity(plain(label)) for label in labels}


def _labels_of(index: "pd.Index[Any]") -> list[Label]:
    """Numbers in order, and other labels as they come."""
    labels = list(map(plain, index.unique()))
    return sorted(labels) if index.dtype.kind in "iuf" else labels
