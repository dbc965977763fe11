"""The evidence for terms that a factor lacks, from a score test at its present fit.

With g the gradient, h the diagonal curvature and λ a penalty, the Laplace approximation to what a
block of parameters adds to the log marginal likelihood is Σ (g² / (h + λ) - log(1 + h / λ)) / 2.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import Floats, Ints, ratio
from mcesid.base.kernels import core
from mcesid.factored.bases import BLOCKS, TREND, BasisExpansion
from mcesid.factored.factor import Factor, FactorTerm
from mcesid.factored.inputs import Input
from mcesid.factored.panel import PanelSteps

_TRIED_PENALTIES = 4.0 ** np.arange(-1, 7)
_USED_INPUTS_PRICE = 3.0  # nats, for a term among inputs that are already in use
_NEW_INPUT_MARGIN = 1.0  # nats, beyond the log of the number of candidates
_SIGN_FLIPS = 8
# From a small seed, the flips could repeat the very draws that made a simulated covariate.
_FLIP_SEED = 0x9D2C5680A3F1


class SignificantTerm(NamedTuple):
    term: FactorTerm
    evidence: float  # in nats, allowing for dependence within episodes
    penalties: Floats  # the best for each block
    price: float  # in nats, which it must go on earning once it has joined


class _ScoreSums(NamedTuple):
    """Each is [terms, penalties, blocks], and the first is so for each gradient."""

    statistics: Floats  # Σ g² / (h + λ)
    complexity: Floats  # Σ log(1 + h / λ)
    freedom: Floats  # Σ h / (h + λ)


class CandidateScores:
    """Each candidate's `evidence`, and the `price` that this must exceed, in nats.

    There are many terms with a new input, and most are noise. So each pays for being picked, as in
    a Bonferroni correction, and its blocks, which may say the same, count only once.
    """

    def __init__(
        self,
        factor: Factor,
        candidates: list[FactorTerm],
        steps: PanelSteps,
        team: "core.Team",
        on_progress: Callable[[], None],
    ) -> None:
        self._factor = factor
        self._candidates = candidates
        self._steps = steps
        self._team = team
        self._on_progress = on_progress

        terms = [*candidates, *factor.design.terms]
        self._sums = self._score_sums(terms, steps.weights[:, None])
        gains = (self._sums.statistics[0] - self._sums.complexity) / 2
        self._block_evidence = gains.max(axis=1).clip(min=0)

        # The depths of one set of inputs share what depends on the inputs alone.
        set_numbers: dict[tuple[BasisExpansion, ...], int] = {}
        set_of_term = np.array(
            [set_numbers.setdefault(term.expansions, len(set_numbers)) for term in terms]
        )
        input_sets = [frozenset(FactorTerm(expansions).inputs) for expansions in set_numbers]
        used_inputs = {input_ for term in factor.design.terms for input_ in term.inputs}
        has_new_input = np.array([not inputs <= used_inputs for inputs in input_sets])[set_of_term]
        orders = np.array(list(map(len, input_sets)))[set_of_term]

        new_input_evidence = _beyond_lower_orders(
            input_sets, set_of_term, self._block_evidence.max(axis=1)
        )
        evidence = np.where(has_new_input, new_input_evidence, self._block_evidence.sum(axis=1))
        new_input_price = _multiplicity_prices(orders, factors=len(steps.panel.schema.order))
        price = np.where(has_new_input, new_input_price, _USED_INPUTS_PRICE)

        self.orders = orders[: len(candidates)]  # how many inputs each has
        self.has_new_input = has_new_input[: len(candidates)]
        self.evidence = evidence[: len(candidates)]
        self.price = price[: len(candidates)]

    def significant(self, shortlist: Ints) -> list[SignificantTerm]:
        """Those that earn their price once dependence within episodes is allowed for."""
        terms = [self._candidates[index] for index in shortlist]
        dispersion, redundancy = self._dependence(terms)
        statistic = self._sums.statistics[0, shortlist] / dispersion
        gains = (statistic - self._sums.complexity[shortlist]) / (2 * redundancy)
        best_gains = gains.max(axis=1)
        penalties = np.where(best_gains > 0, _TRIED_PENALTIES[gains.argmax(axis=1)], np.inf)
        adjusted = best_gains.clip(min=0).sum(axis=1)
        unadjusted = self._block_evidence[shortlist].sum(axis=1)
        price = self.price[shortlist]
        is_significant = self.evidence[shortlist] * adjusted / unadjusted > price
        lasting_price = np.where(self.has_new_input[shortlist], price, 0.0)
        return [
            SignificantTerm(terms[index], adjusted[index], penalties[index], lasting_price[index])
            for index in np.flatnonzero(is_significant)
        ]

    def _score_sums(self, terms: list[FactorTerm], gradient_weights: Floats) -> _ScoreSums:
        """`gradient_weights` is [steps, gradients]."""
        self._on_progress()
        design = self._factor.design
        steps = self._steps
        by_column = self._factor.kernel.score_candidates(
            design.rows(steps),
            replace(design, terms=tuple(terms)).rows(steps),
            steps.read(design.target),
            gradient_weights,
            steps.weights,
            _TRIED_PENALTIES.tolist(),
            self._team,
        )
        by_block = by_column.reshape(-1, design.outcome.columns) @ design.outcome.block_indicators
        by_block = by_block.reshape(*by_column.shape[:-1], BLOCKS)
        by_block[..., TREND] = 0  # which is for ramps alone
        by_sum = np.moveaxis(by_block, 2, 0)
        return _ScoreSums(by_sum[:-2], by_sum[-2], by_sum[-1])

    def _dependence(self, terms: list[FactorTerm]) -> tuple[Floats, Floats]:
        """The effect of dependence within episodes, by a wild cluster bootstrap.

        Flipping the sign of whole episodes' residuals removes any signal, and keeps the noise.

        Returns:
            The dispersion, [terms, penalties, blocks]: how far g² is inflated. And the redundancy,
            [terms, 1, blocks]: how many times a block's parameters repeat the same evidence.
        """
        dispersion = np.ones((len(terms), len(_TRIED_PENALTIES), BLOCKS))
        redundancy = np.ones((len(terms), 1, BLOCKS))
        units = self._steps.units
        tested = [index for index, term in enumerate(terms) if self._may_identify_episodes(term)]
        if units is None or not tested:
            return dispersion, redundancy

        tested_terms = [terms[index] for index in tested]
        rng = np.random.default_rng([_FLIP_SEED, len(self._factor.design.terms)])
        signs = rng.choice([-1.0, 1.0], (_SIGN_FLIPS, int(units.max()) + 1)).T[units]
        signs *= np.sqrt(self._steps.weights)[:, None]
        statistics, _, freedom = self._score_sums(tested_terms, signs)
        dispersion[tested] = ratio(np.mean(statistics, axis=0), freedom).clip(min=1)
        # Independent parameters would give a χ², whose variance is twice its mean.
        variance = np.var(statistics / dispersion[tested], axis=0, ddof=1)
        redundancy[tested, 0] = ratio(variance.sum(axis=1), 2 * freedom.sum(axis=1)).clip(min=1)
        return dispersion, redundancy

    def _may_identify_episodes(self, term: FactorTerm) -> bool:
        schema = self._steps.panel.schema
        return any(schema.may_identify_episodes(input_.variable) for input_ in term.inputs)


def _beyond_lower_orders(
    input_sets: list[frozenset[Input]], set_of_term: Ints, evidence: Floats
) -> Floats:
    """Each term's evidence, beyond that of the best term with one input fewer."""
    by_set = np.zeros(len(input_sets))
    np.maximum.at(by_set, set_of_term, evidence)
    best: dict[frozenset[Input], float] = {}
    for inputs, nats in zip(input_sets, by_set.tolist(), strict=True):
        best[inputs] = max(best.get(inputs, 0.0), nats)

    def best_subset(inputs: frozenset[Input]) -> float:
        return max([best.get(inputs - {left_out}, 0.0) for left_out in inputs], default=0.0)

    return evidence - np.array(list(map(best_subset, input_sets)))[set_of_term]


def _multiplicity_prices(orders: Ints, factors: int) -> Floats:
    """A term's rivals are those with no more inputs, in the search for every factor."""
    rivals = np.cumsum(np.bincount(orders))[orders] * factors
    return _NEW_INPUT_MARGIN + np.log(rivals)
