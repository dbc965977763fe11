"""The likelihood at lookahead 0 of the automatic features, which the core fits by sweeps.

See cpp/sweep/sweep.hpp. A whole fit, or the tuning of its penalties, is one call without the GIL.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import Floats, Ints, find
from mcesid.base.kernels import core, make_team
from mcesid.logs.transitions import Transitions
from mcesid.optimise.newton import rough_tolerance
from mcesid.optimise.quadratic_model import QuadraticModel
from mcesid.optimise.report import Solution
from mcesid.optimise.tuning import FOLD_ITERATIONS, FOLD_PRODUCTS
from mcesid.spaces.support import decode_offsets
from mcesid.tabular.features.affinity import Affinity, PositionAffinity
from mcesid.tabular.features.classes import ClassAffinity, StateClasses
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.features.layouts import band_of
from mcesid.tabular.features.linear import sparse_design
from mcesid.tabular.features.terms import Term

_STEP_ACCURACY = 0.2  # of each linear solve
# A fold stops once it has taken a step this many times the rough tolerance, found to this accuracy.
# Its held-out loss then differs from that of an exact fit by about 0.001 bits or less.
_FOLD_TOLERANCE_FACTOR = 5.0
_FOLD_STEP_ACCURACY = 0.3
_SWEPT_KINDS = {"column", "offset", "link", "listed"}
# A sweep exponentiates potentials as they are, without taking each row's largest away.
_LARGEST_BASE_POTENTIAL = 100.0


def has_swept_features(features: FeatureMap) -> bool:
    """Whether they are the automatic ones, with a support and any base that a sweep can hold."""
    # Next states' weights with nothing to eliminate beside them are quicker by convolution.
    has_only_broad_columns = not features.has_logged_only and any(
        term.kind == "column" for term in features.terms
    )
    return (
        features.is_automatic
        and not has_only_broad_columns
        and features.layout.support.pattern is None
        and all(
            term.kind in _SWEPT_KINDS
            and np.abs(term.design).max(initial=0) < _LARGEST_BASE_POTENTIAL
            for term in _base_terms(features)
        )
    )


def _base_terms(features: FeatureMap) -> list[Term]:
    """What a whole row shares moves no probability. A table of all transitions is listed."""
    support = features.layout.support
    terms = []
    for term in features.base_terms:
        if term.kind == "pairwise" and support.is_full:
            terms.append(replace(term, kind="listed", keys=np.arange(support.size)))
        elif term.kind != "row":
            terms.append(term)
    return terms


class SweptLikelihood:
    """Of fixed moves, under any weights on them. Classes add their blocks after the features'."""

    def __init__(
        self,
        features: FeatureMap,
        moves: Transitions,
        affinity: Affinity | StateClasses | None = None,
    ) -> None:
        """An `Affinity` is held fixed, while bare `StateClasses` have their weights fitted."""
        support = features.layout.support
        entry_keys, _ = moves.entries
        self.terms = list(features.terms)
        base_terms = _base_terms(features)
        band = band_of([*self.terms, *base_terms], support, features.shape)
        classes = None
        if isinstance(affinity, StateClasses):
            classes = affinity
            self.terms += classes.terms(support.actions)
        elif isinstance(affinity, ClassAffinity):
            classes = affinity.classes
            base_terms += affinity.as_terms("base")
        blocks = [_as_block(term, band, support.actions, is_base=False) for term in self.terms]
        blocks += [_as_block(term, band, support.actions, is_base=True) for term in base_terms]
        self.kernel = core.SweepProblem(
            features.shape,
            support.actions,
            decode_offsets(features.shape, band),
            support.is_full,
            entry_keys,
            blocks,
            affinity.kernel if isinstance(affinity, PositionAffinity) else None,
            None if classes is None else classes.kernel,
        )

    def padded(self, theta: Floats | None) -> Floats | None:
        """With 0 for the weights that it lacks."""
        size = sum(term.size for term in self.terms)
        return None if theta is None else np.append(theta, np.zeros(size - len(theta)))

    def solve(
        self,
        entry_counts: Floats,
        penalties: Floats,
        theta: Floats | None,
        tolerance: float,
        max_iterations: int,
        team: "core.Team",
        on_progress: Callable[[], None],
    ) -> tuple[Solution, Floats]:
        """Also each entry's log probability. `theta` may lack the classes' weights."""
        stopping = tolerance, max_iterations, _STEP_ACCURACY, QuadraticModel.max_products
        (theta, log_probabilities), trace = core.fit_by_sweeps(
            self.kernel,
            entry_counts,
            self.padded(theta),
            penalties,
            stopping,
            team,
            on_progress,
        )
        solution = Solution.judged(theta, trace, "the Newton decrement", tolerance, max_iterations)
        return solution, log_probabilities


class SweptFold(NamedTuple):
    likelihood: SweptLikelihood
    # Counts, by entry.
    training: Floats
    held_out: Floats
    theta: Floats | None = None  # to start from


def fit_swept_folds(
    folds: Sequence[SweptFold],
    penalties: Floats,
    bounds: tuple[Floats, Floats] | None,
    threads: int,
    fold_team: "core.Team",
    on_progress: Callable[[], None],
) -> tuple[Floats, list[tuple[Floats, Floats]], bool]:
    """The penalties, each fold's θ and log probabilities, and whether all converged.

    The penalties are tuned if they have bounds. So many threads each take whole folds.
    """
    given = []
    for likelihood, training, held_out, theta in folds:
        tolerance = _FOLD_TOLERANCE_FACTOR * rough_tolerance(training.sum())
        stopping = tolerance, FOLD_ITERATIONS, _FOLD_STEP_ACCURACY, FOLD_PRODUCTS
        given.append((likelihood.kernel, training, held_out, likelihood.padded(theta), stopping))
    return core.fit_folds_by_sweeps(
        given, penalties, bounds, make_team(threads), fold_team, on_progress
    )


def _as_block(term: Term, band: Ints, actions: int, is_base: bool) -> "core.Block":
    keys = term.keys
    assert keys is not None
    design = term.design
    if term.kind == "offset":
        codes, action = np.divmod(keys, actions)
        places = find(band, codes)
        is_in_band = places >= 0  # a lattice may lack some of the offsets
        keys = (places * actions + action)[is_in_band]
        if not is_in_band.all():
            return term.kind, keys, sparse_design(design[is_in_band]), term.logged_only, is_base
    kernel_design = None if term.is_identity else sparse_design(design)
    return term.kind, keys, kernel_design, term.logged_only, is_base
