"""A transition matrix given as a frame, whose labels say where each entry belongs."""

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
    titles = {identity(plain(title)) for title in frame.columns[1:]}
    if (
        frame.shape[1] > 1
        and {identity(plain(cell)) for cell in frame.iloc[:, 0]} == titles
        and frame.shape[1] == len(frame) + 1
    ):
        frame = frame.set_index(frame.columns[0])  # a file read without index_col
    if frame.index.equals(pd.RangeIndex(len(frame))) and (
        len(frame) != frame.shape[1] or frame.columns.equals(frame.index)
    ):
        return frame.to_numpy(), state_space, action_space
    index: Any = frame.index
    has_actions = index.nlevels > frame.columns.nlevels
    sources = index.droplevel(-1) if has_actions else index
    if frame.index.equals(pd.RangeIndex(len(frame))) and {
        identity(plain(own)) for own in frame.columns
    } != set(frame.index):
        sources = frame.columns  # the rows have no labels of their own
    taken = frame.index.get_level_values(-1) if has_actions else pd.Index([0] * len(frame))
    if state_space is None:
        state_space = _labels_of(sources)
    if action_space is None and has_actions:
        action_space = _labels_of(taken)
    states = declare_for("state", state_space, frame.shape[1])
    actions = declare_for("action", action_space, taken.nunique())
    rows = states.indices(sources) * len(actions) + (actions.indices(taken) if has_actions else 0)
    columns = states.indices(frame.columns)
    if (
        len(set(rows)) != len(states) * len(actions)
        or len(rows) != len(set(rows))
        or len(set(columns)) != len(states)
    ):
        raise InputError(
            "The matrix needs one row for each state and action, and one column for each state."
        )
    return frame.to_numpy()[np.argsort(rows)][:, np.argsort(columns)], state_space, action_space


def _labels_of(index: "pd.Index[Any]") -> list[Label]:
    """Numbers in order, and other labels as they come."""
    labels = list(map(plain, index.unique()))
    return sorted(labels) if index.dtype.kind in "iuf" else labels
