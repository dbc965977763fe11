"""Plans' regressions and searches, and the passes over listed laws. cpp/planning/ has each."""

from collections.abc import Sequence

from mcesid._core_baseline import Team
from mcesid.base.arrays import AnyArray, Floats, Ints

class TentBasis:
    size: int
    def __init__(self, terms: Sequence[Sequence[tuple[int, int, AnyArray, Floats]]], /) -> None: ...
    def predict(self, codes: AnyArray, weights: Floats, team: Team, /) -> Floats:
        """[rows, columns], from codes [inputs, rows] and weights [functions, columns]."""

class RewardRegression:
    state_variance: float
    pair_variance: float
    def __init__(
        self,
        basis: TentBasis,
        codes: AnyArray,
        action_slots: Sequence[int],
        functions_a_slot: int,
        arrival_classes: int,
        cells: tuple[Ints, AnyArray, Floats, Floats],
        basis_precision: Floats,
        arrival_precision: float,
        noise: float,
        state_variances: Sequence[float],
        pair_variances: Sequence[float],
        team: Team,
    ) -> None: ...
    def means(self, team: Team, /) -> tuple[Floats, Floats]:
        """[S, A], and [arrival classes]."""

    def deviations(self, team: Team, /) -> Floats: ...
    def variance(self, visits: Floats, arrivals: Floats, team: Team, /) -> tuple[float, Floats]:
        """Of the total over those, and its derivative in one step of each cell."""

class FittedQ:
    def __init__(
        self, basis: TentBasis, ridges: Floats, states: AnyArray, reached: AnyArray, team: Team, /
    ) -> None: ...
    def solve(
        self,
        discount: float,
        rewards: Floats,
        goes_on: Floats,
        practice: Floats,
        errors: Floats,
        prices: Floats,
        caution: float,
        team: Team,
        /,
    ) -> tuple[Floats, Floats]:
        """Weights [steps, functions, actions], and each step's charge for a unit of error."""

def policy_tree(
    codes: AnyArray, scores: Floats, depth: int, split_price: float, team: Team, /
) -> list[tuple[int, int]]:
    """In preorder: an input and its greatest code on the low side, or -1 and an action."""

def join_runs(
    scores: Floats,
    choices: AnyArray,
    shape: Sequence[int],
    is_ordered: Sequence[bool],
    change_price: float,
    team: Team,
    /,
) -> AnyArray:
    """[S]: choices with a greater total score, less that price for neighbours that differ."""

def worst_case(
    law: tuple[Ints, Ints, AnyArray, Floats, Floats],
    kept: Floats,
    overriding: Floats,
    charges: Floats,
    initial: Floats,
    steps: int,
    discount: float,
    sign: float,
    gamma: float,
    team: Team,
    /,
) -> tuple[Floats, Floats, Floats, Floats]:
    """V [S], and the value's derivatives in the probabilities, in `kept` and in `overriding`."""

def fill_gaps(
    actions: int,
    starts: AnyArray,
    next_states: AnyArray,
    probabilities: Floats,
    gaps: tuple[Ints, Ints, Ints, Floats],
    team: Team,
    /,
) -> tuple[Floats, Floats]:
    """Each gap's probability and each entry's expected count, from rows, periods, ends, counts."""
