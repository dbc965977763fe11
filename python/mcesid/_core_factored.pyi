"""The kernels of factored models. cpp/factored/ explains each."""

from collections.abc import Sequence

from mcesid._core_baseline import Team
from mcesid.base.arrays import AnyArray, Floats

class FactorView:
    def __init__(
        self, cell_of_code: AnyArray, bases: Sequence[tuple[int, AnyArray, Floats]], /
    ) -> None: ...

class FactorStructure:
    def __init__(
        self,
        of_level: Floats,
        of_move: Floats,
        views: Sequence[FactorView],
        terms: Sequence[tuple[Sequence[int], int]],
        /,
    ) -> None: ...

class FactorRows:
    def __init__(
        self,
        structure: FactorStructure,
        size: int,
        codes: Sequence[AnyArray],
        origins: AnyArray | None,
        /,
    ) -> None: ...

class FactorLikelihood:
    merged_rows: int
    def __init__(
        self, rows: FactorRows, outcomes: AnyArray, weights: Floats, team: Team, /
    ) -> None: ...
    def evaluate(self, theta: Floats, team: Team, /) -> tuple[float, Floats]: ...
    def curvature_times(self, direction: Floats, team: Team, /) -> Floats: ...
    def diagonal(self, team: Team, /) -> Floats: ...

class FactorConditional:
    def __init__(self, structure: FactorStructure, theta: Floats, /) -> None: ...
    def probabilities(self, rows: FactorRows, team: Team, /) -> Floats: ...
    def log_likelihoods(self, rows: FactorRows, outcomes: AnyArray, team: Team, /) -> Floats: ...
    def slopes(
        self, direction: FactorConditional, rows: FactorRows, outcomes: AnyArray, team: Team, /
    ) -> Floats: ...
    def draw(self, rows: FactorRows, streams: AnyArray, key: int, team: Team, /) -> AnyArray: ...
    def score_candidates(
        self,
        rows: FactorRows,
        candidates: FactorRows,
        outcomes: AnyArray,
        pulls: Floats,
        weights: Floats,
        penalties: Sequence[float],
        team: Team,
        /,
    ) -> Floats: ...

def keyed_uniforms(streams: AnyArray, key: int, /) -> Floats: ...
