"""The default feature blocks: from broad effects to single logged transitions."""

import math
from collections.abc import Callable, Collection

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Ints, Matrix
from mcesid.base.counting import distinct
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Space
from mcesid.spaces.support import Lattice, decode_offsets, move_codes, offset_codes
from mcesid.tabular.features.terms import (
    FeatureContext,
    Kind,
    Term,
    action_keys,
    for_all_actions,
    for_each_action,
    one_hot,
)

# The most multiply-adds a step spent on offsets: on all of them, or on the informative ones.
_WHOLE_BAND_WORK = 60_000
_BAND_WORK = 4_000_000
_FEWEST_OFFSETS = 16
_MOST_OFFSETS = 256
# An offset is informative if this many standard deviations more states use it than chance.
_INFORMATIVE_DEVIATIONS = 4.0
# What well-known states need, such as a move ruled out, must not loosen the prior on the others.
_RARE_VISITS = 20
_KNOT_GROWTH = 1.5
KNOTS_AN_AXIS = 7
_INTERIOR_STATES = 4  # for each edge state, in a grid whose edges get features


# Blocks with a feature or a weight for every state or more, the dearest first.
COSTLY_BLOCKS = (
    "state, action and next state",
    "state and next state",
    "rare state and next state",
    "state, action and staying put",
    "action and next state",
    "position on each axis",
    "next state",
)


def automatic_terms(
    context: FeatureContext,
    record: Transitions,
    omitted: Collection[str] = (),
    with_edges: bool = False,
) -> list[Term]:
    """`with_edges` adds a block that stands in for the logged transitions' at a grid's edges."""
    states, actions, shape = len(context.states), len(context.actions), context.shape
    columns, each_state = np.arange(states * actions), sparse.eye_array(states, format="csr")
    links = distinct(record.source * states + record.next)[0]
    stay = action_keys(offset_codes(shape, np.zeros((1, len(shape)), dtype=np.int64)), actions)
    is_grid = len(shape) > 1
    codes = _band(context, links) if context.is_ordered or is_grid else stay[:0]
    has_band, has_actions = len(codes) > 1, actions > 1
    moves, each_offset = action_keys(codes, actions), sparse.eye_array(len(codes), format="csr")
    offsets = decode_offsets(shape, codes)
    terms = []

    def add(
        name: str, kind: Kind, keys: Ints, design: Callable[[], Matrix] | None, applies: bool = True
    ) -> None:
        """With no design, each logged key is a feature."""
        if applies and name not in omitted:
            matrix = sparse.eye_array(len(keys), format="csr") if design is None else design()
            terms.append(Term(name, kind, matrix, keys, logged_only=design is None))

    add("next state", "column", columns, lambda: for_all_actions(each_state, actions))
    add("staying put", "offset", stay, lambda: _shared_and_own(np.ones((1, 1)), actions))
    visits = record.visits()
    logged_rows = np.flatnonzero(visits)
    is_rare = (visits.sum(axis=1) < _RARE_VISITS)[links // states]
    add("state and next state", "link", links[~is_rare], None, not is_rare.all())
    add("rare state and next state", "link", links[is_rare], None, bool(is_rare.any()))
    add(
        "action and next state",
        "column",
        columns,
        lambda: for_each_action(each_state, actions),
        has_actions,
    )
    add("state, action and next state", "listed", record.entries[0], None, has_actions)
    add(
        "state, action and staying put",
        "listed",
        logged_rows * states + logged_rows // actions,
        lambda: sparse.eye_array(len(logged_rows), format="csr"),
        has_actions,
    )
    add("displacement", "offset", moves, lambda: for_all_actions(each_offset, actions), has_band)
    add(
        "action and displacement",
        "offset",
        moves,
        lambda: for_each_action(each_offset, actions),
        has_band and has_actions,
    )
    add(
        "distance along each axis",
        "offset",
        moves,
        lambda: _shared_and_own(_ramps(offsets), actions),
        has_band,
    )
    add(
        "position on each axis",
        "column",
        columns,
        lambda: _shared_and_own(positions(context.states, shape), actions),
        is_grid or (has_band and states > 2 * KNOTS_AN_AXIS),
    )
    # Without this a lookahead favours every state that goes on over those that end the episode.
    add("any step", "column", columns, lambda: np.ones((len(columns), 1)), context.has_terminal)
    if with_edges and has_band and len(edges := _edge_states(shape)) * _INTERIOR_STATES <= states:
        terms.append(_edge_term(context, edges, offsets))
    return terms


def _edge_states(shape: tuple[int, ...]) -> Ints:
    is_edge = np.ones(shape, dtype=bool)
    is_edge[tuple(slice(1, -1) if size > 2 else slice(None) for size in shape)] = False
    return np.flatnonzero(is_edge)


def _edge_term(context: FeatureContext, edges: Ints, offsets: Ints) -> Term:
    """An indicator for each face of the grid, action and move.

    Staying put has none: together they could then lower a whole row, which no solver sees well.
    """
    shape, actions = context.shape, len(context.actions)
    offsets = offsets[offsets.any(axis=1)]
    allowed, reached = Lattice(shape, offsets).steps(edges)
    edge, action, offset = np.nonzero(allowed[:, None].repeat(actions, axis=1))
    keys = (edges[edge] * actions + action) * len(context.states) + reached[edge, offset]
    faces = [
        one_hot(
            np.where(position == end, action * len(offsets) + offset, -1), actions * len(offsets)
        )
        for position, size in zip(np.unravel_index(edges[edge], shape), shape, strict=True)
        for end in (0, size - 1)
    ]
    return Term("displacement at an edge", "listed", sparse.hstack(faces, format="csr"), keys)


def _shared_and_own(design: Matrix, actions: int) -> Matrix:
    shared = for_all_actions(design, actions)
    if actions == 1:
        return shared
    return sparse.hstack([shared, for_each_action(design, actions)], format="csr")


def _band(context: FeatureContext, links: Ints) -> Ints:
    """The codes of the offsets that get features of their own."""
    shape, support = context.shape, context.support
    if support.lattice is not None:
        return offset_codes(shape, support.lattice.offsets)
    possible = math.prod(2 * size - 1 for size in shape)
    if possible * support.rows <= _WHOLE_BAND_WORK:
        return np.arange(possible)
    codes, places = distinct(move_codes(shape, *np.divmod(links, support.states)))
    users = np.bincount(places)
    room = np.prod(np.array(shape) - np.abs(decode_offsets(shape, codes)), axis=1)
    by_chance = len(links) * room / support.states**2
    is_informative = users > by_chance + _INFORMATIVE_DEVIATIONS * np.sqrt(by_chance) + 1
    codes, users = codes[is_informative], users[is_informative]
    most = int(np.clip(_BAND_WORK // support.rows, _FEWEST_OFFSETS, _MOST_OFFSETS))
    return np.sort(codes[np.argsort(-users, kind="stable")[:most]])


def _ramps(offsets: Ints) -> Matrix:
    """Steps up with distance in each direction, so that neighbouring offsets share evidence."""
    columns = [np.ones(len(offsets))]
    for distance in np.concatenate([offsets, -offsets], axis=1).T:
        low = 0
        while low < distance.max():
            high = max(low + 1, int(low * _KNOT_GROWTH))
            columns.append(np.clip((distance - low) / (high - low), 0, 1))
            low = high
    return sparse.csr_array(np.stack(columns, axis=1))


def positions(states: Space, shape: tuple[int, ...]) -> Matrix:
    """For each axis: a few overlapping tents if it is long and ordered, or else indicators."""
    axes, blocks = states.axes, []
    for axis, position in enumerate(np.unravel_index(np.arange(len(states)), shape)):
        size = shape[axis]
        if size <= KNOTS_AN_AXIS or (len(axes) == len(shape) and not axes[axis].is_ordered):
            blocks.append(one_hot(position, size))
            continue
        scaled = position * (KNOTS_AN_AXIS - 1) / (size - 1)
        tents = 1 - np.abs(scaled[:, None] - np.arange(KNOTS_AN_AXIS))
        blocks.append(sparse.csr_array(tents.clip(min=0)))
    return sparse.hstack(blocks, format="csr")
