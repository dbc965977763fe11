from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from mcesid._core_factored import *  # noqa: F403
from mcesid._core_linear import *  # noqa: F403
from mcesid._core_planning import *  # noqa: F403
from mcesid.base.arrays import AnyArray, Floats, Ints

level: str
lanes: int

def supported_levels() -> list[str]: ...

class Team:
    threads: int
    def __init__(self, threads: int, grain: int = ...) -> None: ...

def rank_keys(keys: Ints, team: Team, /) -> tuple[Ints, Ints]: ...
def hash_groups(columns: list[Ints], seed: int, groups: Ints, count: int, /) -> AnyArray:
    """For each group, the sum of a hash of each of its rows."""

class RecycledOutput:
    """Memory for a large result, used again once nothing refers to the last."""

def combine(design: Floats, thetas: Floats, spare: RecycledOutput, team: Team, /) -> Floats:
    """[N, entries], from a design [K, entries] and θ [N, K]."""

def contract(design: Floats, counts: Floats, squared: bool, team: Team, /) -> Floats:
    """[N, K], from counts [N, entries]."""

def row_moments(
    operator: Operator,
    designs: list[Floats],
    theta: Floats,
    fixed: Floats | None,
    w: Floats | None,
    visits: Floats,
    team: Team,
    /,
) -> tuple[float, Floats, Floats, Floats]:
    """Σ visits times each row's log sum, mean μ of the features, their covariance, and μ μ'."""

def mix_layers(
    layers: Floats, ratios: Floats, row_starts: Ints, spare: RecycledOutput, team: Team, /
) -> Floats:
    """The sum of layers [N, entries], each scaled row by row by ratios [N, rows]."""

class SparseDesign:
    def __init__(
        self, features: int, starts: AnyArray, columns: AnyArray, values: Floats, /
    ) -> None: ...
    def combine(self, thetas: Floats, spare: RecycledOutput, team: Team, /) -> Floats: ...
    def contract(self, counts: Floats, squared: bool, team: Team, /) -> Floats: ...

class Classes:
    """See cpp/operators/classes.hpp."""

    def __init__(
        self, count: int, of_source: Ints, source_keys: Ints, of_next: Ints, next_keys: Ints, /
    ) -> None: ...

class Affinity: ...

class TableAffinity(Affinity):
    def __init__(self, logs: Floats, /) -> None: ...  # [S, S], at most 0

class ClassAffinity(Affinity):
    def __init__(
        self, classes: Classes, pairs: Floats, source_gains: Floats, next_gains: Floats
    ) -> None: ...

class Operator:
    size: int
    def probabilities(
        self, potentials: Floats, w: Floats, rows: Ints, starts: Ints, team: Team, /
    ) -> tuple[AnyArray, Floats]: ...
    def sample(
        self, potentials: Floats, w: Floats, rows: Ints, uniforms: Floats, team: Team, /
    ) -> Ints: ...

class DenseOperator(Operator):
    def __init__(self, states: int, actions: int, /) -> None: ...

class SparseOperator(Operator):
    def __init__(
        self, states: int, actions: int, row_starts: Ints, next_states: AnyArray, /
    ) -> None: ...

class StructuredOperator(Operator):
    def __init__(
        self,
        shape: Sequence[int],
        actions: int,
        offsets: Ints,
        parts: tuple[bool, bool, bool],  # whether there is a background, columns and rows
        links: Ints,
        listed: Ints,
        affinity: Affinity | None = None,
    ) -> None: ...

class Passes:
    has_tangent: bool  # it may, even if none was asked for
    def __init__(
        self, operator: Operator, team: Team, cache_bytes: int = ..., has_tangent: bool = False
    ) -> None: ...
    def backward(
        self,
        potentials: Floats | Callable[[int], Floats],
        policy: Floats,
        steps: int,
        final_w: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """W [steps + 1, S] and the first step's V [S, A], for a policy [1 or steps, S, A]."""

    def forward(
        self,
        first_mass: Floats,
        policies: Sequence[Floats],
        steps: int,
        *,
        inflow: Floats | None = None,
        arrivals: bool = False,
        counts: bool = False,
    ) -> tuple[Floats, Floats]:
        """Arrivals [steps, P, S] and counts [P, size], each empty unless asked for.

        first_mass is m_0 [P, S, A]; inflow [P, S] is added to the first step's arrivals.
        """

class Product:
    """A symmetric matrix that is known by its products."""

    def __call__(self, vector: Floats, /) -> Floats: ...

class Curvature(Product):
    """Of the first step's log loss at the last backward pass, through a chain of designs."""

    def __init__(
        self,
        passes: Passes,
        visits: Floats,
        designs: Sequence[SparseDesign],
        row_stiffness: float = 0.0,
    ) -> None: ...

# A kind, keys, any design, whether it is of logged transitions only, and whether it is the base's.
Block: TypeAlias = tuple[str, Ints, SparseDesign | None, bool, bool]
# A tolerance and the most steps, and then the accuracy and the most products of a linear solve.
_Stopping: TypeAlias = tuple[float, int, float, int]
# θ, and the log probability of each logged key.
_SweptFit: TypeAlias = tuple[Floats, Floats]

class SweepProblem:
    """See cpp/sweep/problem.hpp."""

    def __init__(
        self,
        shape: Sequence[int],
        actions: int,
        offsets: Ints,
        has_background: bool,
        logged_keys: Ints,
        blocks: Sequence[Block],
        affinity: TableAffinity | None = None,
        classes: Classes | None = None,
    ) -> None: ...

def fit_by_sweeps(
    problem: SweepProblem,
    counts: Floats,
    theta: Floats | None,
    penalties: Floats,
    stopping: _Stopping,
    team: Team,
    on_progress: Callable[[], None],
) -> tuple[_SweptFit, list[tuple[float, float]]]:
    """Also the penalised loss and the Newton decrement before each step."""

def fit_folds_by_sweeps(
    folds: Sequence[tuple[SweepProblem, Floats, Floats, Floats | None, _Stopping]],
    penalties: Floats,
    bounds: tuple[Floats, Floats] | None,
    fold_team: Team,
    sweep_team: Team,
    on_progress: Callable[[], None],
    /,
) -> tuple[Floats, list[_SweptFit], bool]:
    """The penalties, which are tuned if they have bounds; the fits; and whether all converged.

    A fold has its training counts, its held-out counts, and any θ to start from.
    """

def tune_penalties(
    score: Callable[[Floats], tuple[float, Floats]],
    start: Floats,
    lowest: Floats,
    highest: Floats,
    /,
) -> Floats:
    """`score` gives the held-out loss, and its slope in each block's log λ."""

def cluster_states(
    states: int,
    actions: int,
    moves: tuple[Ints, Ints, Ints, Ints],  # each one's source, action, next state and segment
    weights: Floats,
    classes: int,
    window: int,
    exchange_rounds: int,
    team: Team,
    on_progress: Callable[[], None],
) -> tuple[Ints, Ints]:
    """Each state's class as a source, and as a next state."""

class NestedBlocks:
    def __init__(
        self,
        design: SparseDesign,
        incidence: SparseDesign,
        rows: Ints,
        actions: int,
        sections: Sequence[int],
    ) -> None: ...

class NestedInverse(Product):
    """A rough inverse of the penalised curvature. See cpp/passes/nested_blocks.hpp."""

    def __init__(
        self,
        blocks: NestedBlocks,
        probabilities: Floats,
        flows: Floats,
        expected: Floats,
        penalties: Floats,
        row_stiffness: float,
        team: Team,
    ) -> None: ...

def conjugate_gradients(
    times: Callable[[Floats], Floats],
    penalties: Floats,
    precondition: Callable[[Floats], Floats],
    right: Floats,
    accuracy: float,
    most_products: int,
    team: Team,
    /,
) -> tuple[Floats, int]:
    """The solution of (A + diag(penalties)) x = right, and the number of products."""

class Chain:
    def __init__(
        self,
        operator: Operator,
        potentials: Floats,
        w: Floats,
        model_weights: Floats,
        survival: Floats,
        team: Team,
    ) -> None: ...
    def add(self, starts: AnyArray, columns: AnyArray, weights: Floats, /) -> None:
        """Listed moves [rows, 2 S]: those that go on, and then those that end on arrival."""

    def remove_last(self) -> None: ...
    def expect(self, values: Floats, /) -> Floats:
        """[rows], from values [2, S] of going on and of ending."""

    def arrivals(self, visits: Floats, /) -> Floats:
        """[S], whether they go on or end, from visits [rows]."""

    def masses(
        self, policy: AnyArray, steps: int, discount: float, initial: Floats, /
    ) -> tuple[Floats, Floats]:
        """Discounted probabilities [steps, S] and visits [rows], under probabilities or choices."""

    def values(
        self,
        policy: AnyArray,
        steps: int,
        discount: float,
        paid: Floats,
        masses: Floats | None,
        final_values: Floats | None,
        /,
    ) -> tuple[Floats, Floats]:
        """V [steps + 1, S], and with `masses` the value's slope in each row's probability.

        `paid` is each row's reward, [1 or steps, rows].
        """

    def class_masses(self, policy: AnyArray, masses: Floats, classes: tuple[Any, ...], /) -> Floats:
        """[steps, classes]: the occupancy that follows the model."""

    def class_errors(
        self,
        policy: AnyArray,
        steps: int,
        discount: float,
        paid: Floats,
        results: tuple[Any, ...],
        classes: tuple[Any, ...],
        final_values: Floats | None,
        /,
    ) -> tuple[Floats, Floats]:
        """V, and the logged steps' temporal-difference errors summed as [steps, classes]."""

    def influences(
        self,
        policy: AnyArray,
        steps: int,
        discount: float,
        paid: Floats,
        results: tuple[Any, ...],
        classes: tuple[Any, ...],
        masses: Floats,
        occupancy_weight: float,
        class_weights: Floats,
        final_values: Floats | None,
        /,
    ) -> Floats:
        """Each logged result's weighted errors, summed over the steps."""

    def plan(
        self,
        steps: int,
        discount: float,
        paid: Floats,
        on_arrival: Floats,
        ending_probabilities: Floats,
        ending_values: Floats,
        radii: Floats | None,
        worst_share: float,
        preferences: Floats,
        prices: Floats,
        final_values: Floats,
        /,
    ) -> tuple[AnyArray, Floats]:
        """Choices [steps, S], and V at the first step."""

def sampled_products(
    left: Floats, right: Floats, starts: Ints, columns: Ints, team: Team, /
) -> Floats:
    """left[row] @ right[column], for each entry of a CSR pattern."""

class RayPasses:
    def __init__(
        self,
        support: SparseOperator,
        corner_rays: AnyArray,
        corner_weights: Floats,
        row_patterns: AnyArray,
        /,
    ) -> None: ...
    def backward(
        self, potentials: Floats, loadings: Floats, temperatures: Floats, steps: int, team: Team, /
    ) -> Floats:
        """J [steps + 1, S, rays]."""

    def forward(
        self,
        potentials: Floats,
        loadings: Floats,
        temperatures: Floats,
        values: Floats,
        mass: Floats,
        first_step: int,
        steps: int,
        readout: Floats,
        team: Team,
        *,
        row_weights: Floats | None = None,
        entropy: bool = False,
    ) -> tuple[Floats, Floats, Floats]:
        """The final mass [S, rays], counts [readouts, entries] and entropy [rays]."""

class TreePasses:
    def __init__(self, roots: int, actions: int, edge_starts: Ints, /) -> None: ...
    def backward(
        self, gains: Floats, temperatures: Floats, team: Team, /
    ) -> tuple[float, Floats]: ...
    def forward(self, log_probabilities: Floats, team: Team, /) -> Floats: ...
