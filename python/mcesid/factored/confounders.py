"""Terms that a factor has whatever their evidence, so that the action takes no false credit.

What the logging policy reacts to may confound, however little it seems to matter at one step.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mcesid.factored.bases import ExpansionCache
from mcesid.factored.factor import Factor, FactorTerm
from mcesid.factored.inputs import Input

WEAK_PENALTY = 4.0  # a standard deviation of a half in the logit


def confounders_among(inputs: Iterable[Input], policy: Mapping[int, Factor]) -> list[Input]:
    """`policy` has the factors of the actions."""
    suspects = {input_ for factor in policy.values() for input_ in factor.inputs}
    suspects -= set(map(Input, policy))
    return [input_ for input_ in inputs if input_ in suspects]


def _penalty(term: FactorTerm) -> float:
    """Shifting a main effect must cost no more than the action's term, or that takes the credit.

    An interaction is held tighter, since most of its cells were never logged.
    """
    return WEAK_PENALTY / term.size if term.is_main_effect else WEAK_PENALTY


def main_effects_of(
    confounders: Sequence[Input], expansions: ExpansionCache
) -> dict[FactorTerm, float]:
    """The smoothest of each, with its penalty."""
    terms = [FactorTerm(expansions.of([confounder])) for confounder in confounders]
    return {term: _penalty(term) for term in terms}


def policy_terms_in(
    confounders: Sequence[Input], policy: Mapping[int, Factor], expansions: ExpansionCache
) -> dict[FactorTerm, float]:
    """As fine as the logging policy was found to see, each with its penalty."""
    terms = [
        FactorTerm(expansions.of(term.inputs), term.depth)
        for factor in policy.values()
        for term in factor.design.terms
        if term.inputs and set(term.inputs).issubset(confounders)
    ]
    return {term: _penalty(term) for term in terms}


def with_adjusting_terms(factor: Factor, term_penalties: Mapping[FactorTerm, float]) -> Factor:
    """The same conditional, with more terms at 0. Only their smooth blocks are free."""
    design = factor.design
    already_adjusting = design.terms[len(design.found_terms) :]
    held = {(term.inputs, term.depth) for term in already_adjusting}
    terms = [term for term in term_penalties if (term.inputs, term.depth) not in held]
    is_smooth_column = design.outcome.is_smooth_block[design.outcome.block_of]
    parts = [factor.penalties]
    for term in terms:
        parts.append(np.tile(np.where(is_smooth_column, term_penalties[term], np.inf), term.size))
    penalties = np.concatenate(parts)
    return replace(
        factor,
        design=replace(design, terms=(*design.terms, *terms), adjusting=len(held) + len(terms)),
        theta=np.pad(factor.theta, (0, len(penalties) - len(factor.theta))),
        penalties=penalties,
    )
