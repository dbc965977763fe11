"""The default feature blocks: from broad effects to single logged transitions.

An offset is a displacement on the grid of states. The band is the offsets that get features.
"""

import math
from collections.abc import Callable, Collection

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
# An offset is informative if this many standard deviations more states use it than by chance.
_INFORMATIVE_DEVIATIONS = 4.0
# What well-known states need, such as a move ruled out, must not loosen the prior on the others.
_RARE_VISITS = 20
_KNOT_GROWTH = 1.5  # the ratio of successive knots, in the ramps over distance
KNOTS_AN_AXIS = 7
_STATES_PER_EDGE_STATE = 4  # at least, in a grid whose edges get features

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
    terms = []

    def add(name: str, kind: Kind, keys: Ints, make_design: Callable[[], Matrix]) -> None:
        if name not in omitted:
            terms.append(Term(name, kind, make_design(), keys, is_automatic=True))

    def add_logged(name: str, kind: Kind, keys: Ints) -> None:
        if name not in omitted:
            terms.append(Term.of_logged(name, kind, keys))

    columns = np.arange(states * actions)
    add("next state", "column", columns, lambda: for_all_actions(identity(states), actions))
    no_move = offset_codes(shape, np.zeros((1, len(shape)), dtype=np.int64))
    stay_keys = action_keys(no_move, actions)
    add("staying put", "offset", stay_keys, lambda: with_interactions(np.ones((1, 1)), actions))

    links, _ = transitions.links
    visits = transitions.visits()
    is_rare_state = visits.sum(axis=1) < _RARE_VISITS
    is_rare_link = is_rare_state[links // states]
    if not is_rare_link.all():
        add_logged("state and next state", "link", links[~is_rare_link])
    if is_rare_link.any():
        add_logged("rare state and next state", "link", links[is_rare_link])

    if actions > 1:
        add(
            "action and next state",
            "column",
            columns,
            lambda: for_each_action(identity(states), actions),
        )
        add_logged("state, action and next state", "listed", transitions.entries[0])
        logged_rows = np.flatnonzero(visits)
        loops = logged_rows * states + logged_rows // actions
        add("state, action and staying put", "listed", loops, lambda: identity(len(loops)))

    is_grid = len(shape) > 1
    band = band_codes(context, links, is_narrow)
    offsets = decode_offsets(shape, band)
    has_band = len(band) > 1
    if has_band:
        moves = action_keys(band, actions)
        indicators = identity(len(band))
        add("displacement", "offset", moves, lambda: for_all_actions(indicators, actions))
        if actions > 1:
            add(
                "action and displacement",
                "offset",
                moves,
                lambda: for_each_action(indicators, actions),
            )
        add(
            "distance along each axis",
            "offset",
            moves,
            lambda: with_interactions(_ramps(offsets), actions),
        )
    if is_grid or (has_band and states > 2 * KNOTS_AN_AXIS):
        add(
            "position on each axis",
            "column",
            columns,
            lambda: with_interactions(position_basis(context.states, shape), actions),
        )
    if context.has_terminal:
        # Without this a lookahead favours every state that goes on over those that end the episode.
        add("any step", "column", columns, lambda: np.ones((len(columns), 1)))
    if with_edges and has_band:
        edge_states = _edge_states(shape)
        if len(edge_states) * _STATES_PER_EDGE_STATE <= states:
            terms.append(_edge_term(context, edge_states, offsets))
    return terms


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
        return offset_codes(context.shape, np.zeros((1, 1), dtype=np.int64))
    if support.lattice is not None:
        return offset_codes(context.shape, support.lattice.offsets)
    possible_offsets = math.prod(2 * size - 1 for size in context.shape)
    if possible_offsets * support.rows <= _WHOLE_BAND_WORK:
        return np.arange(possible_offsets)
    limit = int(np.clip(_BAND_WORK // support.rows, _FEWEST_OFFSETS, _MOST_OFFSETS))
    return _informative_offsets(context, links, _FEWEST_OFFSETS if is_narrow else limit)


def _informative_offsets(context: FeatureContext, links: Ints, limit: int) -> Ints:
    """The codes of the most used offsets that more links have than random links would."""
    shape = context.shape
    support = context.support
    codes, offset_of_link = distinct(move_codes(shape, *np.divmod(links, support.states)))
    link_counts = np.bincount(offset_of_link)
    possible_links = np.prod(np.array(shape) - np.abs(decode_offsets(shape, codes)), axis=1)
    expected = len(links) * possible_links / support.states**2
    is_informative = link_counts > expected + _INFORMATIVE_DEVIATIONS * np.sqrt(expected) + 1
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
    blocks = []
    for axis, position in enumerate(np.unravel_index(np.arange(len(states)), shape)):
        size = shape[axis]
        is_unordered = len(states.axes) == len(shape) and not states.axes[axis].is_ordered
        if size <= KNOTS_AN_AXIS or is_unordered:
            blocks.append(one_hot(position, size))
        else:
            in_knots = position * (KNOTS_AN_AXIS - 1) / (size - 1)
            tents = 1 - np.abs(in_knots[:, None] - np.arange(KNOTS_AN_AXIS))
            blocks.append(sparse.csr_array(tents.clip(min=0)))
    return sparse.hstack(blocks, format="csr")
