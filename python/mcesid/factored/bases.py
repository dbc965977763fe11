"""The basis functions of an input and of an outcome, whose products make a logit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints, ratio
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.factored.inputs import Input
from mcesid.factored.reading_law import ReadingLaw
from mcesid.factored.variables import Variable

_SHORT_SCALE = 16  # levels, which an interaction takes one by one
# The knots of each linear spline in an input's expansion.
_SHORT_KNOTS = (3,)
_LONG_KNOTS = (5, 16)
_GROUPED_KNOTS = (3, 6)
_OUTCOME_KNOTS = 4
_RESIDUAL_KNOTS = 5
_LONGEST_MOVE = 7  # that has a separate indicator

# The blocks of an outcome's functions. Every term has a penalty for each.
BLOCKS = 5
LEVELS, SMOOTH_LEVELS, MOVES, SMOOTH_MOVES, TREND = range(BLOCKS)


class InputBasis(NamedTuple):
    """Functions of an input's cell, which sum to 1. At most two neighbours are non-zero there."""

    size: int  # the number of functions
    lower: Ints  # the first of each cell's two functions
    upper_share: Floats  # the value of the second


@dataclass(frozen=True, eq=False)
class BasisExpansion(Fields):
    """An input's cells, and its bases from the smoothest to the finest.

    The last code, the last cell and each basis's last function stand for no value.
    """

    input: Input
    cell_of_code: Ints
    bases: tuple[InputBasis, ...]

    @property
    def cells(self) -> int:
        return len(self.bases[0].lower)

    def size(self, depth: int) -> int:
        """The number of functions in the basis at a depth, or in the finest if there is none."""
        return self.bases[min(depth, len(self.bases) - 1)].size

    @cached_property
    def kernel(self) -> "core.FactorView":
        return core.FactorView(self.cell_of_code, self.bases)


class ExpansionCache:
    """Makes each basis expansion once, so that equal terms compare equal, on any thread."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self._variables = variables
        self._expansions: dict[tuple[Input, bool], BasisExpansion] = {}

    def of(self, inputs: Iterable[Input]) -> tuple[BasisExpansion, ...]:
        """The expansions of a term in these inputs, in a fixed order."""
        inputs = sorted(inputs)
        is_main_effect = len(inputs) == 1
        return tuple(self._expansion(input_, is_main_effect) for input_ in inputs)

    def _expansion(self, input_: Input, is_main_effect: bool) -> BasisExpansion:
        key = input_, is_main_effect
        if key not in self._expansions:
            variable = self._variables[input_.variable]
            self._expansions.setdefault(key, _expand(input_, variable, is_main_effect))
        return self._expansions[key]


def _linear_spline(positions: Floats, knots: int) -> InputBasis:
    """Hat functions on evenly spaced knots, for positions from 0 to 1."""
    scaled = positions * (knots - 1)
    lower = scaled.astype(np.int64).clip(max=knots - 2)
    upper_share = (scaled - lower).clip(0, 1)
    return InputBasis(knots + 1, np.append(lower, knots), np.append(upper_share, 0.0))


def _indicators(cells: int) -> InputBasis:
    return InputBasis(cells + 1, np.arange(cells + 1), np.zeros(cells + 1))


def _splines_then_indicators(positions: Floats, knots: tuple[int, ...]) -> tuple[InputBasis, ...]:
    splines = [_linear_spline(positions, count) for count in knots]
    return (*splines, _indicators(len(positions)))


def _positions(input_: Input, variable: Variable) -> Floats:
    """Where each level lies from 0 to 1: half by its rank in the logs, and half evenly.

    Changes lie on a logarithmic scale.
    """
    if input_.is_change:
        moves = np.arange(1 - variable.levels, variable.levels)
        positions = np.sign(moves) * np.log1p(np.abs(moves))
    else:
        widths = ratio(variable.counts, variable.counts.sum()) + 1 / variable.levels
        positions = widths.cumsum() - widths / 2
    return (positions - positions[0]) / (positions[-1] - positions[0])


def _expand(input_: Input, variable: Variable, is_main_effect: bool) -> BasisExpansion:
    levels = 2 * variable.levels - 1 if input_.is_change else variable.levels
    cell_for_each_code = np.arange(levels + 1)
    if not variable.axis.is_ordered or levels <= _SHORT_KNOTS[-1]:
        return BasisExpansion(input_, cell_for_each_code, (_indicators(levels),))
    positions = _positions(input_, variable)
    groups = np.arange(levels)
    knots: tuple[int, ...] = _SHORT_KNOTS if levels <= _SHORT_SCALE else _LONG_KNOTS
    if not is_main_effect and levels > _SHORT_SCALE:
        # An interaction takes a long scale in groups, to keep its table small.
        _, groups = np.unique(np.rint(positions * (_SHORT_SCALE - 1)), return_inverse=True)
        knots = _GROUPED_KNOTS

    def by_group(values: Floats) -> Floats:
        return np.bincount(groups, values) / np.bincount(groups)

    bases = _splines_then_indicators(by_group(positions), knots)
    if variable.is_running:
        # A policy may take it further than the logs did, and only a line carries a trend there.
        amounts = variable.amounts[:-1]
        bases = _linear_spline(by_group(amounts - amounts[0]) / np.ptp(amounts), 2), *bases
    return BasisExpansion(input_, np.append(groups, groups.max() + 1), bases)


def final_expansion(input_: Input, variable: Variable) -> BasisExpansion:
    """Whether the level is one from which no logged episode went on."""
    return BasisExpansion(
        input_, np.append(variable.is_final[:-1], 2).astype(np.int64), (_indicators(2),)
    )


def monotone_expansion(input_: Input, variable: Variable, sign: int) -> BasisExpansion:
    """A linear I-spline, with a basis for each stretch of the scale.

    Function 1 is a ramp, which climbs over that stretch and stays. With weights of 0 or more, the
    sum of the ramps rises, or falls if `sign` is negative. Function 0 is the complement, and
    function 2 is for no value.
    """
    positions = _positions(input_, variable)
    if sign < 0:
        positions = 1 - positions
    stretches = min(variable.levels, _SHORT_SCALE) - 1
    lower = np.append(np.zeros(variable.levels, dtype=np.int64), 2)
    bases = []
    for stretch in range(stretches):
        ramp = (positions * stretches - stretch).clip(0, 1)
        bases.append(InputBasis(size=3, lower=lower, upper_share=np.append(ramp, 0.0)))
    return BasisExpansion(input_, np.arange(variable.levels + 1), tuple(bases))


@dataclass(frozen=True, eq=False)
class OutcomeBasis:
    """Beside an indicator of each level, functions of the level and of the move to it.

    The parameters have a column for each indicator, and then one for each function.
    """

    of_level: Floats  # [functions, levels]
    of_move: Floats  # [functions, 2 levels - 1]
    block_of: Ints  # for each column

    @property
    def levels(self) -> int:
        return self.of_level.shape[1]

    @property
    def columns(self) -> int:
        return len(self.block_of)

    @property
    def has_moves(self) -> bool:
        return bool(self.of_move.any())

    @cached_property
    def block_indicators(self) -> Floats:
        """[columns, blocks]: a product with this sums the columns of each block."""
        return np.eye(BLOCKS)[self.block_of]

    @property
    def is_smooth_block(self) -> Bools:
        """For each block, whether it holds the broad effects on this outcome."""
        is_smooth = np.ones(BLOCKS, dtype=bool)
        is_smooth[[MOVES, TREND]] = False
        function_blocks = self.block_of[self.levels :]
        has_smooth_levels = self.of_level[function_blocks != TREND].any()
        is_smooth[LEVELS] = not has_smooth_levels
        return is_smooth


def _hat_functions(positions: Floats, knots: int) -> Floats:
    """[knots, positions], on evenly spaced knots from 0 to 1."""
    distances = np.abs(positions * (knots - 1) - np.arange(knots)[:, None])
    return np.asarray((1 - distances).clip(min=0))


def _level_functions(variable: Variable, has_trend: bool) -> list[tuple[int, AnyArray]]:
    """Each function's block, and its value at every level."""
    positions = np.linspace(0, 1, variable.levels)
    functions: list[tuple[int, AnyArray]] = []
    if has_trend:
        functions.append((TREND, positions - 0.5))
    if variable.is_scale:
        knots = min(_OUTCOME_KNOTS, variable.levels - 1)
        functions += [(SMOOTH_LEVELS, hat) for hat in _hat_functions(positions, knots)]
    return functions


def _move_functions(variable: Variable, moves_seen: Ints) -> list[tuple[int, AnyArray]]:
    """Each function's block, and its value at every move from the greatest fall upward."""
    moves = np.arange(1 - variable.levels, variable.levels)
    functions: list[tuple[int, AnyArray]] = [(SMOOTH_MOVES, moves == 0)]
    if variable.is_scale:
        is_rise = moves > 0
        is_fall = moves < 0
        log_distance = np.log(np.abs(moves).clip(min=1))
        smooth = is_rise, is_fall, log_distance * is_rise, log_distance * is_fall
        functions += [(SMOOTH_MOVES, values) for values in smooth]
        functions += [(MOVES, moves == move) for move in moves_seen if abs(move) <= _LONGEST_MOVE]
    return functions


def outcome_basis(variable: Variable, moves_seen: Ints | None, has_trend: bool) -> OutcomeBasis:
    """`moves_seen` is None for a variable that does not move from a present level."""
    level_functions = _level_functions(variable, has_trend)
    move_functions = [] if moves_seen is None else _move_functions(variable, moves_seen)
    blocks = [block for block, _ in level_functions + move_functions]
    of_level = np.zeros((len(blocks), variable.levels))
    for row, (_, values) in enumerate(level_functions):
        of_level[row] = values
    of_move = np.zeros((len(blocks), 2 * variable.levels - 1))
    for row, (_, values) in enumerate(move_functions, start=len(level_functions)):
        of_move[row] = values
    return OutcomeBasis(of_level, of_move, np.array([LEVELS] * variable.levels + blocks))


def residual_basis(law: ReadingLaw, has_trend: bool) -> OutcomeBasis:
    """On normal scores, along which a shift of the mean is a straight line in the logit."""
    shares = law.slices.level_shares
    scores = ndtri(shares.cumsum() - shares / 2)
    positions = (scores - scores[0]) / np.ptp(scores)
    knots = min(_RESIDUAL_KNOTS, len(positions))
    hats = _hat_functions(positions, knots)
    of_level = block_diag(hats, np.eye(len(law.atoms)))
    blocks = [SMOOTH_LEVELS] * len(of_level)
    if has_trend:
        of_level = np.vstack([of_level, positions - 0.5])
        blocks.append(TREND)
    of_move = np.zeros((len(blocks), 2 * law.levels - 1))
    return OutcomeBasis(of_level, of_move, np.array([LEVELS] * law.levels + blocks))
