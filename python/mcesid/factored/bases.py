"""The functions of an input and of an outcome whose products make a logit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.factored.inputs import Input
from mcesid.factored.variables import Variable

_SHORT_SCALE = 16  # levels, which an interaction takes one by one
_SHORT_KNOTS, _LONG_KNOTS, _GROUPED_KNOTS = (3,), (5, 16), (3, 6)
_OUTCOME_KNOTS = 4
_LONGEST_MOVE = 7  # that has an indicator of its own

# The blocks of an outcome's functions. Each has a penalty of its own in every term.
LEVELS, SMOOTH_LEVELS, MOVES, SMOOTH_MOVES, TREND = range(5)
BLOCKS = 5

Basis = tuple[int, Ints, Floats]  # how many functions, and each cell's first one and second's share


@dataclass(frozen=True, eq=False)
class BasisExpansion(Fields):
    """An input's cells, and its bases from the smoothest to the finest.

    The last code, the last cell and each basis's last function stand for no value.
    """

    input: Input
    cell_of_code: Ints
    bases: tuple[Basis, ...]

    @property
    def cells(self) -> int:
        return len(self.bases[0][1])

    def size(self, depth: int) -> int:
        return self.bases[min(depth, len(self.bases) - 1)][0]

    @cached_property
    def kernel(self) -> "core.FactorView":
        return core.FactorView(self.cell_of_code, self.bases)


def _tents(places: Floats, knots: int) -> Basis:
    """On evenly spaced knots, for places from 0 to 1."""
    scaled = places * (knots - 1)
    lower = scaled.astype(np.int64).clip(max=knots - 2)
    return knots + 1, np.append(lower, knots), np.append((scaled - lower).clip(0, 1), 0.0)


def _indicators(cells: int) -> Basis:
    return cells + 1, np.arange(cells + 1), np.zeros(cells + 1)


def _places(own: Input, variable: Variable) -> Floats:
    """Where each level lies from 0 to 1: half by its rank in the logs, and half evenly."""
    if own.is_change:
        moves = np.arange(1 - variable.levels, variable.levels)
        places = np.sign(moves) * np.log1p(np.abs(moves))
    else:
        shares = variable.counts / max(variable.counts.sum(), 1e-300) + 1 / variable.levels
        places = shares.cumsum() - shares / 2
    return (places - places[0]) / (places[-1] - places[0])


def view_of(own: Input, variable: Variable, is_alone: bool) -> BasisExpansion:
    """A term with several inputs takes a long scale in groups, to keep its table small."""
    levels = 2 * variable.levels - 1 if own.is_change else variable.levels
    every = np.arange(levels + 1)
    if not variable.axis.is_ordered or levels <= _SHORT_KNOTS[-1]:
        return BasisExpansion(own, every, (_indicators(levels),))
    places = _places(own, variable)
    if is_alone or levels <= _SHORT_SCALE:
        knots = _SHORT_KNOTS if levels <= _SHORT_SCALE else _LONG_KNOTS
        return BasisExpansion(
            own, every, (*(_tents(places, count) for count in knots), _indicators(levels))
        )
    groups = np.unique(np.rint(places * (_SHORT_SCALE - 1)), return_inverse=True)[1]
    centres = np.bincount(groups, places) / np.bincount(groups)
    bases = *(_tents(centres, count) for count in _GROUPED_KNOTS), _indicators(len(centres))
    return BasisExpansion(own, np.append(groups, len(centres)), bases)


def ramps_of(own: Input, variable: Variable, sign: int) -> BasisExpansion:
    """A basis for each stretch of a scale. Its function 1 climbs over that stretch and stays.

    With weights of 0 or more, the sum of those rises, or falls if `sign` is negative. Function 0
    is the complement, and function 2 is for no value.
    """
    places, stretches = _places(own, variable), min(variable.levels, _SHORT_SCALE) - 1
    places = places if sign > 0 else 1 - places
    lower = np.append(np.zeros(variable.levels, dtype=np.int64), 2)
    ramps = (np.append((places * stretches - own).clip(0, 1), 0.0) for own in range(stretches))
    return BasisExpansion(
        own, np.arange(variable.levels + 1), tuple((3, lower, ramp) for ramp in ramps)
    )


@dataclass(frozen=True, eq=False)
class Outcome:
    """Beside an indicator of each level, functions of the level and of the move to it."""

    of_level: Floats  # [functions, levels]
    of_move: Floats  # [functions, 2 levels - 1]
    block_of: Ints  # for each column of the parameters

    @property
    def levels(self) -> int:
        return self.of_level.shape[1]

    @property
    def has_moves(self) -> bool:
        return bool(self.of_move.any())


def outcome_of(variable: Variable, moves_seen: Ints | None, has_trend: bool) -> Outcome:
    """`moves_seen` is None for a variable that does not move from a present level."""
    levels, is_ordered = variable.levels, variable.axis.is_ordered
    places, moves = np.linspace(0, 1, levels), np.arange(1 - levels, levels)
    of_level: dict[int, list[Floats]] = {TREND: [places - 0.5]} if has_trend else {}
    of_move: dict[int, list[np.ndarray]] = {}
    if is_ordered and levels > 2:
        knots = min(_OUTCOME_KNOTS, levels - 1)
        tents = 1 - np.abs(places * (knots - 1) - np.arange(knots)[:, None])
        of_level[SMOOTH_LEVELS] = list(tents.clip(min=0))
    if moves_seen is not None:
        of_move[SMOOTH_MOVES] = [moves == 0]
        if is_ordered and levels > 2:
            distance = np.log(np.abs(moves).clip(min=1))
            ways = moves > 0, moves < 0
            of_move[SMOOTH_MOVES] += [*ways, *(distance * way for way in ways)]
            of_move[MOVES] = [moves == own for own in moves_seen if abs(own) <= _LONGEST_MOVE]
    blocks = [block for block, own in (of_level | of_move).items() for _ in own]
    level_rows = [row for own in of_level.values() for row in own]
    move_rows = [row for own in of_move.values() for row in own]
    by_level, by_move = np.zeros((len(blocks), levels)), np.zeros((len(blocks), len(moves)))
    by_level[: len(level_rows)] = np.reshape(level_rows, (-1, levels))
    by_move[len(level_rows) :] = np.reshape(move_rows, (-1, len(moves)))
    return Outcome(by_level, by_move, np.array([LEVELS] * levels + blocks))
