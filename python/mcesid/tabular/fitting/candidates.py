"""Which features a fit gets, and on what logs their settings are chosen."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import as_floats, is_auto
from mcesid.base.errors import InputError, listing
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.logs.transitions import Transitions
from mcesid.tabular.argument_types import FeaturesLike
from mcesid.tabular.features.affinity import Similarity
from mcesid.tabular.features.automatic import automatic_terms
from mcesid.tabular.features.feature_map import NO_BASE, BaseTerms, compile_terms, make_feature_map
from mcesid.tabular.features.terms import FeatureContext, Term
from mcesid.tabular.fitting.clustering import may_have_classes
from mcesid.tabular.fitting.folds import Folds
from mcesid.tabular.fitting.pilot import is_large, run_pilot
from mcesid.tabular.fitting.selection import NEAR_MISS, WORTH_KEEPING, Choice, Options, choose
from mcesid.tabular.fitting.solving import StationaryProblem

_MOST_TUNING_GAIN = 0.3  # bits, for blocks whose penalties were tuned beside other blocks

Candidate = tuple[StationaryProblem, Choice]


class ModelSelector:
    """The ways to the problem and the settings of the final fit."""

    def __init__(
        self,
        context: FeatureContext,
        moves: Transitions,
        weights: Floats,
        policy: Floats,
        given_lookahead: int | None,
        seed: int,
        team: "core.Team",
        on_progress: ProgressCallback,
    ) -> None:
        self._context = context
        self._folds = Folds(moves, weights, seed)
        self._policy = policy
        self._given_lookahead = given_lookahead
        self._team = team
        self._on_progress = on_progress

    def stated(
        self,
        features: FeaturesLike,
        base_terms: BaseTerms,
        penalty: Any,
        similarity: Similarity | None,
    ) -> Candidate:
        """The features as the user gave them, cross-validated on all the moves."""
        terms = compile_terms(features, self._context)
        options = Options(
            _given_penalties(penalty, terms),
            self._given_lookahead,
            similarity=similarity,
        )
        # Only a structured operator with every transition can hold an affinity.
        by_entry = similarity is not None and not self._context.support.is_full
        return self._chosen(self._problem(terms, base_terms, by_entry), options)

    def automatic(self, similarity: Similarity | None) -> Candidate:
        """The default blocks, with classes where they pay, or else fewer on large logs."""
        moves = self._folds.moves
        if may_have_classes(self._context, moves, self._team):
            return self._with_classes_if_better(similarity)
        if is_large(moves):
            return self._on_pilot()
        return self.stated("auto", NO_BASE, "auto", similarity)

    def _problem(
        self, terms: list[Term], base_terms: BaseTerms, by_entry: bool = False
    ) -> StationaryProblem:
        features = make_feature_map(terms, base_terms, self._context, by_entry)
        return StationaryProblem(features, self._folds.moves, self._policy, self._team)

    def _chosen(self, problem: StationaryProblem, options: Options) -> Candidate:
        return problem, choose(problem, self._folds, options, self._on_progress)

    def _on_pilot(self) -> Candidate:
        pilot = run_pilot(
            self._context,
            self._folds,
            self._policy,
            self._given_lookahead,
            self._team,
            self._on_progress,
        )
        terms = automatic_terms(
            self._context, self._folds.moves, pilot.dropped_blocks, with_edges=True
        )
        return self._problem(terms, NO_BASE), pilot.choice_for(terms)

    def _with_classes_if_better(self, similarity: Similarity | None) -> Candidate:
        terms = automatic_terms(self._context, self._folds.moves, is_narrow=True)
        options = Options(lookahead=self._given_lookahead, has_classes=True)
        problem, choice = self._chosen(self._problem(terms, NO_BASE), options)
        if similarity is None:
            # A rival that is far behind at the same penalties is not worth tuning.
            plain_terms = automatic_terms(self._context, self._folds.moves)
            by_name = dict(
                zip([term.name for term in terms], choice.settings.penalties, strict=True)
            )
            penalties = np.array([by_name.get(term.name, 1.0) for term in plain_terms])
            _, untuned = self._chosen(self._problem(plain_terms, NO_BASE), Options(penalties))
            is_nested = [term.size for term in terms] == [term.size for term in plain_terms]
            margin = NEAR_MISS if is_nested else _MOST_TUNING_GAIN
            if choice.myopic_bits < untuned.myopic_bits - margin:
                return problem, choice
        plain_problem, plain = self.stated("auto", NO_BASE, "auto", similarity)
        if choice.myopic_bits < plain.myopic_bits - WORTH_KEEPING:
            return problem, choice
        return plain_problem, plain


def _given_penalties(penalty: Any, terms: list[Term]) -> Floats | None:
    if is_auto(penalty):
        return None
    if isinstance(penalty, Mapping):
        if missing := [term.name for term in terms if term.name not in penalty]:
            raise InputError(
                f"penalty names no value for {listing(missing)}. Give one for each block."
            )
        penalty = [penalty[term.name] for term in terms]
    values = as_floats(penalty, "penalty, unless 'auto',")
    is_in_range = np.isfinite(values) & (values >= 0)
    if values.shape not in ((), (len(terms),)) or not is_in_range.all():
        raise InputError(
            f"penalty must be 'auto', a finite number of at least 0, or one for each of the "
            f"{len(terms)} blocks ({listing(term.name for term in terms)}), not {penalty!r}."
        )
    return np.broadcast_to(values, len(terms)).copy()
