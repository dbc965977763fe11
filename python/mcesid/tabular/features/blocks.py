"""The feature blocks that users can write, and how each compiles to a term."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mcesid.base.arrays import AnyArray, Floats, Ints
from mcesid.base.checks import as_floats, require_finite, require_memory, whole_number
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError
from mcesid.spaces.support import Lattice, decode_offsets, move_codes, offset_codes
from mcesid.specs import functions
from mcesid.tabular.features.terms import (
    FeatureContext,
    Kind,
    Term,
    action_keys,
    for_all_actions,
    for_each_action,
    one_hot,
)

_COPIED_AT_ONCE = 1 << 15
_LARGEST_WHOLE_BAND = 10**8  # transitions


@dataclass(frozen=True)
class Block:
    """Features that share a penalty."""

    _compile: Callable[[FeatureContext], Term]


def indicators(key: functions.TransitionFunction, *, name: str = "indicators") -> Block:
    """A 0/1 feature for each value that `key(o, a, next)` takes, in sorted order.

    Args:
        key: A function that is vectorised over labels, and may return a tuple. A boolean key gives
            one feature.
        name: The block's name in the summary.
    """

    def compile_term(context: FeatureContext) -> Term:
        kind, keys, columns = _tabulate(key, context)
        if len(columns) == 1 and columns[0].dtype == bool:
            return Term(name, kind, one_hot(columns[0] - 1, 1), keys)
        codes = np.zeros(len(columns[0]), dtype=np.int64)
        for column in columns:
            if column.dtype.kind == "f":
                require_finite(column, f"The key of {name!r}")
            values, within = np.unique(
                column.astype(str) if column.dtype == object else column, return_inverse=True
            )
            _, codes = np.unique(codes * len(values) + within, return_inverse=True)
        return Term(name, kind, one_hot(codes, int(codes.max()) + 1), keys)

    return Block(compile_term)


def function(values: functions.TransitionFunction, *, name: str = "function") -> Block:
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
        moves = _offsets(offsets, context)
        design = sparse.eye_array(len(moves), format="csr")
        if values is not None:
            result = values(moves[:, 0] if moves.shape[1] == 1 else tuple(moves.T))
            is_columns = isinstance(result, tuple | list)
            design = as_floats(np.stack(result, -1) if is_columns else result, name)
            if design.shape[:1] != (len(moves),) or design.ndim > 2:
                raise InputError(
                    f"{name!r} returned shape {design.shape} for {len(moves)} offsets; it must "
                    f"be ({len(moves)},) or ({len(moves)}, features)."
                )
            design = design.reshape(len(moves), -1)
            require_finite(design, f"The result of {name!r}")
        actions = len(context.actions)
        design = (for_each_action if by_action else for_all_actions)(design, actions)
        return Term(
            name, "offset", design, action_keys(offset_codes(context.shape, moves), actions)
        )

    return Block(compile_term)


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
        states, actions = len(context.states), len(context.actions)
        left, right = as_floats(row_attributes, name), as_floats(next_attributes, name)
        if left.shape[:-1] == (states,):
            left = np.repeat(left, actions, axis=0)
        if left.shape[:-1] not in ((states, actions), (states * actions,)) or right.shape[:-1] != (
            states,
        ):
            raise InputError(
                f"{name!r} has attributes of shapes {np.shape(row_attributes)} and {right.shape}; "
                f"they must be ({states}, {actions}, P) or ({states}, P), and ({states}, Q)."
            )
        require_finite(left, "row_attributes")
        require_finite(right, "next_attributes")
        return Term(name, "bilinear", left.reshape(states * actions, -1), next_attributes=right)

    return Block(compile_term)


def array_term(values: Any, context: FeatureContext, name: str) -> Term:
    """From [S, A, S, K], or from [entries, K] in the support's CSR order."""
    support, given = context.support, context.given_support
    cube = support.states, support.actions, support.states
    if not sparse.issparse(values):
        values = values if isinstance(values, np.ndarray) else as_floats(values, "features")
        values = values[..., None] if values.shape == cube else values
    is_cube = values.shape[:-1] == cube
    if not (is_cube or values.shape[:-1] == (given.size,)) or values.shape[-1] == 0:
        raise InputError(
            f"features has shape {values.shape}; it must be ({', '.join(map(str, cube))}, K), or "
            f"({given.size}, K) with a row for each entry of the support."
        )
    if sparse.issparse(values):
        values = sparse.csr_array(values, dtype=np.float64, copy=True)
    if support.size != math.prod(values.shape[:-1]):
        rows, next_states = support.entries()
        if is_cube:
            values = values[(*np.divmod(rows, support.actions), next_states)]
        else:
            values = values[given.positions(rows, next_states)]
    design = values if sparse.issparse(values) else _by_feature(values.reshape(support.size, -1))
    if not np.isfinite(design.data if sparse.issparse(design) else design).all():
        entry = int(np.argmin(np.isfinite(design @ np.ones(design.shape[1]))))
        row, next_state = (int(part[entry]) for part in support.entries())
        raise InputError(
            f"features has NaN or infinity at [state, action, next state] = "
            f"{[*divmod(row, support.actions), next_state]} (entry {entry}). Give finite numbers."
        )
    return Term(name, "pairwise", design)


def _by_feature(values: AnyArray) -> Floats:
    """A copy in Fortran order, made a cache's worth at a time."""
    design = np.empty(values.shape, order="F")
    rows = max(_COPIED_AT_ONCE // values.shape[1], 8)
    for first in range(0, len(values), rows):
        design[first : first + rows] = as_floats(values[first : first + rows], "features")
    return design


def _require_room_for_band(offsets: int, context: FeatureContext) -> None:
    require_memory(
        8 * offsets * context.support.rows,
        f"A band of {offsets:,} offsets",
        "Give displacement a smaller radius.",
    )


def _offsets_of(context: FeatureContext, rows: Ints, next_states: Ints) -> Ints:
    codes, _ = distinct(move_codes(context.shape, rows // len(context.actions), next_states))
    _require_room_for_band(len(codes), context)
    return decode_offsets(context.shape, codes)


def _offsets(offsets: Any, context: FeatureContext) -> Ints:
    shape, support = context.shape, context.support
    if offsets is None and support.lattice is not None:
        offsets = support.lattice.offsets
    elif offsets is None and support.pattern is not None:
        offsets = _offsets_of(context, *support.entries())
    elif offsets is None and context.record is not None and support.size > _LARGEST_WHOLE_BAND:
        offsets = _offsets_of(context, context.record.row, context.record.next)
    elif offsets is None or np.isscalar(offsets):
        radius = max(shape) if offsets is None else whole_number(offsets, "The radius", 0)
        reach = [min(radius, size - 1) for size in shape]
        _require_room_for_band(math.prod(2 * r + 1 for r in reach), context)
        offsets = list(itertools.product(*(range(-r, r + 1) for r in reach)))
    moves: Ints = Lattice(shape, offsets).offsets
    return moves


def _tabulate(
    values: functions.TransitionFunction, context: FeatureContext
) -> tuple[Kind, Ints | None, list[AnyArray]]:
    """A function's columns, over only as many transitions as its arguments tell apart."""
    states, actions, support = context.states, context.actions, context.support
    uses_state, uses_action, uses_next = functions.arguments_used(values, states, actions)
    keys: Ints | None = np.arange(support.rows)
    kind: Kind
    if not (uses_state and uses_next):
        kind = "column" if uses_next else "row"
        o, a = np.divmod(np.arange(support.rows), len(actions))
        n = o
    else:
        rows, n = support.entries()
        o, a = np.divmod(rows, len(actions))
        kind, keys = "pairwise", None
        if not uses_action and len(actions) > 1:
            kind, keys = "link", distinct(o * len(states) + n)[0]
            o, n = np.divmod(keys, len(states))
            a = np.zeros_like(o)
    width = len(functions.call(values, states, actions, o[:1], a[:1], n[:1]))
    require_memory(
        24 * width * len(o),
        f"{width} features of {len(o):,} transitions",
        "Use fewer, or a sparser support.",
    )
    columns = functions.call(values, states, actions, o, a, n)
    return kind, keys, [np.broadcast_to(column, o.shape) for column in columns]
