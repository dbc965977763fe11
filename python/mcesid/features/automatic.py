"""The default feature blocks: from broad effects to single logged transitions."""

import math

import numpy as np
from scipy import sparse

from mcesid.arrays import Ints, Matrix
from mcesid.data.record import Record
from mcesid.data.support import decode_offsets, displacements, offset_codes
from mcesid.features.terms import (
    Kind,
    Setting,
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
_KNOT_GROWTH = 1.5
_KNOTS_AN_AXIS = 7


def automatic_terms(setting: Setting, record: Record) -> list[Term]:
    states, actions, shape = len(setting.states), len(setting.actions), setting.shape
    columns, each_state = np.arange(states * actions), sparse.eye_array(states, format="csr")
    links = np.unique(record.source * states + record.next)
    stay = action_keys(offset_codes(shape, np.zeros((1, len(shape)), dtype=np.int64)), actions)
    terms = [
        Term("next state", "column", for_all_actions(each_state, actions), columns),
        Term("staying put", "offset", _shared_and_own(np.ones((1, 1)), actions), stay),
        _logged("state and next state", "link", links),
    ]
    if actions > 1:
        terms += [
            Term("action and next state", "column", for_each_action(each_state, actions), columns),
            _logged(
                "state, action and next state",
                "listed",
                np.unique(record.row * states + record.next),
            ),
        ]
    is_grid = len(shape) > 1
    codes = _band(setting, links) if setting.is_ordered or is_grid else stay[:0]
    if len(codes) > 1:
        keys, each_offset = action_keys(codes, actions), sparse.eye_array(len(codes), format="csr")
        trend = _shared_and_own(_ramps(decode_offsets(shape, codes)), actions)
        terms.append(Term("displacement", "offset", for_all_actions(each_offset, actions), keys))
        if actions > 1:
            terms.append(
                Term(
                    "action and displacement", "offset", for_each_action(each_offset, actions), keys
                )
            )
        terms.append(Term("distance along each axis", "offset", trend, keys))
    if is_grid or (len(codes) > 1 and states > 2 * _KNOTS_AN_AXIS):
        terms.append(
            Term(
                "position on each axis",
                "column",
                _shared_and_own(_positions(setting), actions),
                columns,
            )
        )
    return terms


def _logged(name: str, kind: Kind, keys: Ints) -> Term:
    return Term(name, kind, sparse.eye_array(len(keys), format="csr"), keys, logged_only=True)


def _shared_and_own(design: Matrix, actions: int) -> Matrix:
    shared = for_all_actions(design, actions)
    if actions == 1:
        return shared
    return sparse.hstack([shared, for_each_action(design, actions)], format="csr")


def _band(setting: Setting, links: Ints) -> Ints:
    """The codes of the offsets that get features of their own."""
    shape, support = setting.shape, setting.support
    if support.lattice is not None:
        return offset_codes(shape, support.lattice.offsets)
    possible = math.prod(2 * size - 1 for size in shape)
    if possible * support.rows <= _WHOLE_BAND_WORK:
        return np.arange(possible)
    moves = displacements(shape, *np.divmod(links, support.states))
    codes, users = np.unique(offset_codes(shape, moves), return_counts=True)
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


def _positions(setting: Setting) -> Matrix:
    """For each axis: a few overlapping tents if it is long and ordered, or else indicators."""
    shape, axes = setting.shape, setting.states.axes
    blocks = []
    for axis, position in enumerate(np.unravel_index(np.arange(len(setting.states)), shape)):
        size = shape[axis]
        if size <= _KNOTS_AN_AXIS or (len(axes) == len(shape) and not axes[axis].is_ordered):
            blocks.append(one_hot(position, size))
            continue
        scaled = position * (_KNOTS_AN_AXIS - 1) / (size - 1)
        tents = 1 - np.abs(scaled[:, None] - np.arange(_KNOTS_AN_AXIS))
        blocks.append(sparse.csr_array(tents.clip(min=0)))
    return sparse.hstack(blocks, format="csr")
