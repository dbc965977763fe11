"""The feature blocks that users can write, and how each compiles to a term."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mcesid.base.arrays import AnyArray, Floats, Ints, Matrix
from mcesid.base.checks import as_floats, require_finite, require_memory, whole_number
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError
from mcesid.spaces.support import Lattice, Support, decode_offsets, move_codes, offset_codes
from mcesid.specs.functions import RowFunction
from mcesid.specs.grid import Grid, GridBatch
from mcesid.specs.results import Columns
from mcesid.tabular.features.terms import (
    FeatureContext,
    Kind,
    Term,
    action_keys,
    for_all_actions,
    for_each_action,
    one_hot,
)

_VALUES_COPIED_AT_ONCE = 1 << 15  # so that they stay in cache
# With more transitions than this, displacement keeps to the logged offsets by default.
_LARGEST_WHOLE_BAND = 10**8
_BYTES_A_TABULATED_VALUE = 24  # the function's result, and two copies on the way to a design

TransitionFunction = Callable[..., Any]


@dataclass(frozen=True)
class Block:
    """Features that share a penalty."""

    _compile: Callable[[FeatureContext], Term]


def indicators(key: TransitionFunction, *, name: str = "indicators") -> Block:
    """A 0/1 feature for each value that `key(o, a, next)` takes, in sorted order.

    Args:
        key: A function that is vectorised over labels, and may return a tuple. A boolean key gives
            one feature.
        name: The block's name in the summary.
    """

    def compile_term(context: FeatureContext) -> Term:
        kind, keys, columns = _tabulate(key, context)
        if len(columns) == 1 and columns[0].dtype == bool:
            return Term(name, kind, one_hot(np.where(columns[0], 0, -1), 1), keys)
        codes = _rank_combinations(columns, f"The key of {name!r}")
        return Term(name, kind, one_hot(codes, int(codes.max()) + 1), keys)

    return Block(compile_term)


def _rank_combinations(columns: list[AnyArray], name: str) -> Ints:
    """Each row's position among the distinct rows, in lexicographic order."""
    codes = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        if column.dtype.kind == "f":
            require_finite(column, name)
        if column.dtype == object:
            column = column.astype(str)
        levels, level_codes = np.unique(column, return_inverse=True)
        _, codes = np.unique(codes * len(levels) + level_codes, return_inverse=True)
    return codes


def function(values: TransitionFunction, *, name: str = "function") -> Block:
    """Numeric features of a state, an action and a next state.

    Args:
        values: A function `values(o, a, next)` that is vectorised over labels. It returns one value
            a transition, a tuple of several, or an array whose last axis is features.
        name: The block's name in the summary.
    """

    def compile_term(context: FeatureContext) -> Term:
        kind, keys, columns = _tabulate(values, context)
        design = as_floats(np.stack(columns), f"The result of {name!r}").T
        require_finite(design, f"The result of {name!r}")
        return Term(name, kind, design, keys)

    return Block(compile_term)


def displacement(
    offsets: ArrayLike | None = None,
    *,
    values: Callable[[Any], Any] | None = None,
    by_action: bool = True,
    name: str = "displacement",
) -> Block:
    """Features of next - o, counted in positions on ordered states or a grid.

    Args:
        offsets: A radius, or a list of the moves. By default they are those that the support
            allows, or the logged ones if it is full and very large.
        values: A function that gives the features of an array of offsets. By default each offset
            has an indicator.
        by_action: Whether each action has its own copy of the features.
        name: The block's name in the summary.
    """

    def compile_term(context: FeatureContext) -> Term:
        if not context.is_ordered:
            raise InputError(
                "Displacements need ordered states. Declare their order with state_space=[...]."
            )
        moves = _resolve_offsets(offsets, context)
        if values is None:
            design = sparse.eye_array(len(moves), format="csr")
        else:
            design = _offset_features(values, moves, name)
        actions = len(context.actions)
        design = for_each_action(design, actions) if by_action else for_all_actions(design, actions)
        keys = action_keys(offset_codes(context.shape, moves), actions)
        return Term(name, "offset", design, keys)

    return Block(compile_term)


def _offset_features(values: Callable[[Any], Any], offsets: Ints, name: str) -> Floats:
    """[offsets, features], from the user's function."""
    count, axes = offsets.shape
    result = values(offsets[:, 0] if axes == 1 else tuple(offsets.T))
    if isinstance(result, tuple | list):
        result = np.stack(result, axis=-1)
    design = as_floats(result, name)
    if design.shape[:1] != (count,) or design.ndim > 2:
        raise InputError(
            f"{name!r} returned shape {design.shape} for {count} offsets; it must "
            f"be ({count},) or ({count}, features)."
        )
    design = design.reshape(count, -1)
    require_finite(design, f"The result of {name!r}")
    return design


def bilinear(
    row_attributes: ArrayLike, next_attributes: ArrayLike, *, name: str = "bilinear"
) -> Block:
    """Every product of an attribute of a state and action with one of the next state.

    θ holds the `[P, Q]` matrix of weights in C order.

    Args:
        row_attributes: An array `[S, A, P]`, or `[S, P]` if the action does not matter.
        next_attributes: An array `[S, Q]`.
        name: The block's name in the summary.
    """

    def compile_term(context: FeatureContext) -> Term:
        states = len(context.states)
        actions = len(context.actions)
        by_row = as_floats(row_attributes, name)
        by_next_state = as_floats(next_attributes, name)
        if by_row.shape[:-1] == (states,):
            by_row = np.repeat(by_row, actions, axis=0)
        row_shapes = (states, actions), (states * actions,)
        if by_row.shape[:-1] not in row_shapes or by_next_state.shape[:-1] != (states,):
            raise InputError(
                f"{name!r} has attributes of shapes {np.shape(row_attributes)} and "
                f"{by_next_state.shape}; they must be ({states}, {actions}, P) or ({states}, P), "
                f"and ({states}, Q)."
            )
        require_finite(by_row, "row_attributes")
        require_finite(by_next_state, "next_attributes")
        design = by_row.reshape(states * actions, -1)
        return Term(name, "bilinear", design, next_attributes=by_next_state)

    return Block(compile_term)


def array_term(values: Any, context: FeatureContext) -> Term:
    """From [S, A, S, K], or from [entries, K] in the support's CSR order."""
    support = context.support
    given_support = context.given_support
    cube = support.states, support.actions, support.states
    if not sparse.issparse(values):
        if not isinstance(values, np.ndarray):
            values = as_floats(values, "features")
        if values.shape == cube:
            values = values[..., None]
    is_cube = values.shape[:-1] == cube
    is_by_entry = values.shape[:-1] == (given_support.size,)
    if not (is_cube or is_by_entry) or values.shape[-1] == 0:
        raise InputError(
            f"features has shape {values.shape}; it must be ({', '.join(map(str, cube))}, K), or "
            f"({given_support.size}, K) with a row for each entry of the support."
        )
    if sparse.issparse(values):
        values = sparse.csr_array(values, dtype=np.float64, copy=True)
    has_impossible_transitions = math.prod(values.shape[:-1]) != support.size
    if has_impossible_transitions:
        rows, next_states = support.entries()
        if is_cube:
            values = values[rows // support.actions, rows % support.actions, next_states]
        else:
            values = values[given_support.positions(rows, next_states)]
    design = values if sparse.issparse(values) else _fortran_copy(values.reshape(support.size, -1))
    _require_finite_design(design, support)
    return Term("array", "pairwise", design)


def _fortran_copy(values: AnyArray) -> Floats:
    """A copy in Fortran order, made a cache's worth at a time."""
    design = np.empty(values.shape, order="F")
    # Eight values fill a cache line of the copy.
    rows_at_once = max(_VALUES_COPIED_AT_ONCE // values.shape[1], 8)
    for start in range(0, len(values), rows_at_once):
        rows = slice(start, start + rows_at_once)
        design[rows] = as_floats(values[rows], "features")
    return design


def _require_finite_design(design: Matrix, support: Support) -> None:
    stored_values = design.data if sparse.issparse(design) else design
    if np.isfinite(stored_values).all():
        return
    row_sums = design @ np.ones(design.shape[1])
    entry = int(np.argmin(np.isfinite(row_sums)))
    rows, next_states = support.entries()
    state, action = divmod(int(rows[entry]), support.actions)
    raise InputError(
        f"features has NaN or infinity at [state, action, next state] = "
        f"[{state}, {action}, {next_states[entry]}] (entry {entry}). Give finite numbers."
    )


def _resolve_offsets(offsets: Any, context: FeatureContext) -> Ints:
    """[offsets, axes], from the argument of `displacement`."""
    if offsets is None:
        offsets = _default_offsets(context)
    elif np.isscalar(offsets):
        offsets = _offsets_within(whole_number(offsets, "The radius", 0), context)
    moves: Ints = Lattice(context.shape, offsets).offsets
    return moves


def _default_offsets(context: FeatureContext) -> ArrayLike:
    support = context.support
    if support.lattice is not None:
        return support.lattice.offsets
    if support.pattern is not None:
        return _distinct_offsets(context, *support.entries())
    if context.transitions is not None and support.size > _LARGEST_WHOLE_BAND:
        return _distinct_offsets(context, context.transitions.row, context.transitions.next)
    return _offsets_within(max(context.shape), context)


def _distinct_offsets(context: FeatureContext, rows: Ints, next_states: Ints) -> Ints:
    codes, _ = distinct(move_codes(context.shape, rows // len(context.actions), next_states))
    _require_room_for_band(len(codes), context)
    return decode_offsets(context.shape, codes)


def _offsets_within(radius: int, context: FeatureContext) -> list[tuple[int, ...]]:
    reaches = [min(radius, size - 1) for size in context.shape]
    steps_by_axis = [range(-reach, reach + 1) for reach in reaches]
    _require_room_for_band(math.prod(map(len, steps_by_axis)), context)
    return list(itertools.product(*steps_by_axis))


def _require_room_for_band(offsets: int, context: FeatureContext) -> None:
    require_memory(
        8 * offsets * context.support.rows,
        f"A band of {offsets:,} offsets",
        "Give displacement a smaller radius.",
    )


def _tabulate(
    values: TransitionFunction, context: FeatureContext
) -> tuple[Kind, Ints | None, list[AnyArray]]:
    """A function's columns, over only as many transitions as its arguments tell apart."""
    grid = Grid.of_spaces(context.states, context.actions)
    function = RowFunction(values, grid, "A feature's function", labels=3)
    while True:
        kind, keys, batch = _transitions_told_apart(function, grid, context.support)
        columns_read = len(function.columns_read)
        width = function(batch.take(np.arange(1)), Columns()).shape[1]
        require_memory(
            _BYTES_A_TABULATED_VALUE * width * len(batch),
            f"{width} features of {len(batch):,} transitions",
            "Use fewer, or a sparser support.",
        )
        columns = function(batch, Columns())
        # A function of a row may read a column in only a few of them, which no sample shows.
        if len(function.columns_read) == columns_read:
            return kind, keys, list(columns.T)


def _transitions_told_apart(
    function: RowFunction, grid: Grid, support: Support
) -> tuple[Kind, Ints | None, GridBatch]:
    sample = grid.sample()
    uses_next = function.uses(grid.next_observations, sample)
    if not (uses_next and function.uses(grid.observations, sample)):
        return "column" if uses_next else "row", np.arange(support.rows), grid.every_row()
    rows, next_states = support.entries()
    if support.actions == 1 or function.uses(grid.action_columns, sample):
        return "pairwise", None, grid.transitions(rows, next_states)
    links = distinct(rows // support.actions * support.states + next_states)[0]
    sources, next_states = np.divmod(links, support.states)
    return "link", links, grid.transitions(sources * support.actions, next_states)
