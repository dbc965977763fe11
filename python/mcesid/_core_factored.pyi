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
    def value(self, theta: Floats, team: Team, /) -> float: ...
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
        pulls: Floats,  # [rows, gradients]
        weights: Floats,
        penalties: Sequence[float],
        team: Team,
        /,
    ) -> Floats: ...

def keyed_uniforms(streams: AnyArray, key: int, /) -> Floats: ...

class SplineDesign:
    size: int
    def __init__(self, terms: Sequence[Sequence[tuple[int, Sequence[float]]]], /) -> None: ...
    def predict(
        self, columns: Sequence[Floats], size: int, theta: Floats, team: Team, /
    ) -> Floats: ...
    def normal_equations(
        self, columns: Sequence[Floats], weights: Floats, targets: Floats, team: Team, /
    ) -> Floats:
        """X'WX, with X'Wy as a last row."""

class ReadingKernel:
    def __init__(
        self,
        first_slices: AnyArray,
        shares: Floats,
        centres: Floats,
        half_widths: Floats,
        atoms: Sequence[float],
        inner_edges: Floats,
        least: float,
        most: float,
        direction: int,
        steps_a_unit: float,
        /,
    ) -> None: ...
    def draw(
        self,
        means: Floats,
        present: Floats,
        levels: AnyArray,
        streams: AnyArray,
        key: int,
        team: Team,
        /,
    ) -> tuple[Floats, AnyArray]:
        """The readings, and their bins."""

    def bin_probabilities(
        self, means: Floats, present: Floats, of_levels: Floats, team: Team, /
    ) -> Floats: ...
