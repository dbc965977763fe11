"""The default feature blocks: from broad effects to single logged transitions.

An offset is a displacement on the grid of states. The band is the offsets that get features.
"""

import math
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Floats, Ints, Matrix
from mcesid.base.counting import distinct
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Space
from mcesid.spaces.support import Lattice, decode_offsets, lattice_steps, move_codes, offset_codes
from mcesid.tabular.features.terms import (
    FeatureContext,
    Kind,
    Term,
    action_keys,
    for_all_actions,
    for_each_action,
    identity,
    one_hot,
    with_interactions,
)

# The most multiply-adds a step spent on offsets: on all of them, or on the informative ones.
_WHOLE_BAND_WORK = 60_000
_BAND_WORK = 4_000_000
_FEWEST_OFFSETS = 16
_MOST_OFFSETS = 256
_NARROW_BAND_SHARE = 0.01  # of the links, that each offset of a narrow band has
# An offset is informative if this many standard deviations more states use it than by chance.
_INFORMATIVE_DEVIATIONS = 4.0
# What well-known states need, such as a move ruled out, must not loosen the prior on the others.
_RARE_VISITS = 20
_KNOT_GROWTH = 1.5  # the ratio of successive knots, in the ramps over distance
KNOTS_AN_AXIS = 7
_STATES_PER_EDGE_STATE = 4  # at least, in a grid whose edges get features
_REMEMBERED_ROWS = 1000  # the most pairs of a state and an action whose blocks are kept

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
    transitions: Transitions,
    omitted: Collection[str] = (),
    with_edges: bool = False,
    is_narrow: bool = False,
) -> list[Term]:
    """The default blocks, apart from those named in `omitted`.

    `with_edges` adds a block that stands in for the logged transitions' at a grid's edges.
    `is_narrow` keeps the band to a few offsets, as it must be beside classes of states.
    """
    states = len(context.states)
    actions = len(context.actions)
    shape = context.shape
    links, _ = transitions.links
    band = band_codes(context, links, is_narrow)
    grid = _BandedGrid(shape, _unordered_axes(context.states, shape), actions, tuple(band.tolist()))
    # The many fits of `fit_each` would spend much of their time on making the same blocks.
    make_term = _remembered_term if context.support.rows <= _REMEMBERED_ROWS else _grid_term
    terms: list[Term] = []

    def add(*names: str) -> None:
        terms.extend(make_term(name, grid) for name in names if name not in omitted)

    def add_logged(name: str, kind: Kind, keys: Ints) -> None:
        if name not in omitted:
            terms.append(Term.of_logged(name, kind, keys))

    add("next state", "staying put")
    visits = transitions.visits()
    is_rare_state = visits.sum(axis=1) < _RARE_VISITS
    is_rare_link = is_rare_state[links // states]
    if not is_rare_link.all():
        add_logged("state and next state", "link", links[~is_rare_link])
    if is_rare_link.any():
        add_logged("rare state and next state", "link", links[is_rare_link])

    if actions > 1:
        add("action and next state")
        add_logged("state, action and next state", "listed", transitions.entries[0])
        if (name := "state, action and staying put") not in omitted:
            logged_rows = np.flatnonzero(visits)
            loops = logged_rows * states + logged_rows // actions
            terms.append(Term(name, "listed", identity(len(loops)), loops, is_automatic=True))

    has_band = len(band) > 1
    if has_band:
        add("displacement")
        if actions > 1:
            add("action and displacement")
        add("distance along each axis")
    if len(shape) > 1 or (has_band and states > 2 * KNOTS_AN_AXIS):
        add("position on each axis")
    if context.has_terminal:
        # Without this a lookahead favours every state that goes on over those that end the episode.
        add("any step")
    if with_edges and has_band:
        edge_states = _edge_states(shape)
        if len(edge_states) * _STATES_PER_EDGE_STATE <= states:
            terms.append(_edge_term(context, edge_states, decode_offsets(shape, band)))
    return terms


class _BandedGrid(NamedTuple):
    """All that the blocks of next states and of offsets depend on."""

    shape: tuple[int, ...]
    unordered_axes: tuple[int, ...]
    actions: int
    band: tuple[int, ...]


def _grid_term(name: str, grid: _BandedGrid) -> Term:
    shape, unordered_axes, actions, _ = grid
    states = math.prod(shape)
    band = np.array(grid.band, dtype=np.int64)

    def of_next_states(design: Matrix) -> Term:
        return Term(name, "column", design, np.arange(states * actions), is_automatic=True)

    def of_offsets(design: Matrix, codes: Ints = band) -> Term:
        return Term(name, "offset", design, action_keys(codes, actions), is_automatic=True)

    match name:
        case "next state":
            return of_next_states(for_all_actions(identity(states), actions))
        case "action and next state":
            return of_next_states(for_each_action(identity(states), actions))
        case "position on each axis":
            return of_next_states(
                with_interactions(_position_basis(shape, unordered_axes), actions)
            )
        case "any step":
            return of_next_states(np.ones((states * actions, 1)))
        case "staying put":
            return of_offsets(with_interactions(np.ones((1, 1)), actions), _no_move(shape))
        case "displacement":
            return of_offsets(for_all_actions(identity(len(band)), actions))
        case "action and displacement":
            return of_offsets(for_each_action(identity(len(band)), actions))
        case "distance along each axis":
            return of_offsets(with_interactions(_ramps(decode_offsets(shape, band)), actions))
    raise KeyError(name)


_remembered_term = lru_cache(maxsize=32)(_grid_term)


def _no_move(shape: tuple[int, ...]) -> Ints:
    return offset_codes(shape, np.zeros((1, len(shape)), dtype=np.int64))


def drift_term(context: FeatureContext) -> Term:
    """The displacement itself along each axis, within the band. It is 0 if there is no band."""
    assert context.transitions is not None
    band = band_codes(context, context.transitions.links[0])
    offsets = decode_offsets(context.shape, band)
    actions = len(context.actions)
    design = for_all_actions(offsets / max(np.abs(offsets).max(initial=0), 1), actions)
    return Term("drift", "offset", design, action_keys(band, actions), is_automatic=True)


def _edge_states(shape: tuple[int, ...]) -> Ints:
    interior = tuple(slice(1, -1) if size > 2 else slice(None) for size in shape)
    is_edge = np.ones(shape, dtype=bool)
    is_edge[interior] = False
    return np.flatnonzero(is_edge)


def _edge_term(context: FeatureContext, edge_states: Ints, offsets: Ints) -> Term:
    """An indicator for each face of the grid, action and move.

    Staying put has none: together they could then lower a whole row, which no solver sees well.
    """
    shape = context.shape
    actions = len(context.actions)
    offsets = offsets[offsets.any(axis=1)]
    is_allowed, next_states = lattice_steps(Lattice(shape, offsets), edge_states)
    edge, action, offset = np.nonzero(is_allowed[:, None].repeat(actions, axis=1))
    source = edge_states[edge]
    keys = (source * actions + action) * len(context.states) + next_states[edge, offset]
    feature = action * len(offsets) + offset
    faces = []
    for position, size in zip(np.unravel_index(source, shape), shape, strict=True):
        for end in (0, size - 1):
            feature_on_face = np.where(position == end, feature, -1)
            faces.append(one_hot(feature_on_face, actions * len(offsets)))
    design = sparse.hstack(faces, format="csr")
    return Term("displacement at an edge", "listed", design, keys, is_automatic=True)


def band_codes(context: FeatureContext, links: Ints, is_narrow: bool = False) -> Ints:
    """The codes of the offsets that get features."""
    support = context.support
    if len(context.shape) == 1 and not context.is_ordered:
        return _no_move(context.shape)
    if support.lattice is not None:
        return offset_codes(context.shape, support.lattice.offsets)
    possible_offsets = math.prod(2 * size - 1 for size in context.shape)
    if possible_offsets * support.rows <= _WHOLE_BAND_WORK:
        return np.arange(possible_offsets)
    return _informative_offsets(context, links, is_narrow)


def _informative_offsets(context: FeatureContext, links: Ints, is_narrow: bool) -> Ints:
    """The codes of the most used offsets that more links have than random links would."""
    shape = context.shape
    support = context.support
    codes, offset_of_link = distinct(move_codes(shape, *np.divmod(links, support.states)))
    link_counts = np.bincount(offset_of_link)
    possible_links = np.prod(np.array(shape) - np.abs(decode_offsets(shape, codes)), axis=1)
    expected = len(links) * possible_links / support.states**2
    is_informative = link_counts > expected + _INFORMATIVE_DEVIATIONS * np.sqrt(expected) + 1
    limit = int(np.clip(_BAND_WORK // support.rows, _FEWEST_OFFSETS, _MOST_OFFSETS))
    if is_narrow:
        is_informative &= link_counts >= _NARROW_BAND_SHARE * len(links)
        limit = _FEWEST_OFFSETS
    most_used_first = np.argsort(-link_counts[is_informative], kind="stable")
    return np.sort(codes[is_informative][most_used_first[:limit]])


def _ramps(offsets: Ints) -> Floats:
    """Steps up with distance in each direction, so that neighbouring offsets share evidence."""
    columns = [np.ones(len(offsets))]
    for distance in np.concatenate([offsets, -offsets], axis=1).T:
        knot = 0
        while knot < distance.max():
            next_knot = max(knot + 1, int(knot * _KNOT_GROWTH))
            columns.append(np.clip((distance - knot) / (next_knot - knot), 0, 1))
            knot = next_knot
    return np.stack(columns, axis=1)


def position_basis(states: Space, shape: tuple[int, ...]) -> Matrix:
    """For each axis: linear B-splines if it is long and ordered, or else indicators."""
    return _position_basis(shape, _unordered_axes(states, shape))


def _unordered_axes(states: Space, shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(states.axes) != len(shape):
        return ()
    return tuple(place for place, axis in enumerate(states.axes) if not axis.is_ordered)


def _position_basis(shape: tuple[int, ...], unordered_axes: tuple[int, ...]) -> Matrix:
    blocks = []
    for axis, position in enumerate(np.unravel_index(np.arange(math.prod(shape)), shape)):
        size = shape[axis]
        if size <= KNOTS_AN_AXIS or axis in unordered_axes:
            blocks.append(one_hot(position, size))
        else:
            in_knots = position * (KNOTS_AN_AXIS - 1) / (size - 1)
            tents = 1 - np.abs(in_knots[:, None] - np.arange(KNOTS_AN_AXIS))
            blocks.append(sparse.csr_array(tents.clip(min=0)))
    return sparse.hstack(blocks, format="csr")
