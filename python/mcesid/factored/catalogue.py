"""The terms that each set of inputs can make. All the searches of one fit share them."""

from collections.abc import Sequence

from mcesid.factored.bases import ExpansionCache
from mcesid.factored.factor import FactorTerm
from mcesid.factored.inputs import Input
from mcesid.factored.variables import Variable

MAX_INTERACTION_CELLS = 6000
_MAX_INTERACTION_PARAMETERS = 20_000


class TermCatalogue:
    """Threads may share it: whichever lists a set first, all of them get that list."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.expansions = ExpansionCache(variables)
        self._terms: dict[tuple[frozenset[Input], int], list[FactorTerm]] = {}

    def terms_in(self, inputs: frozenset[Input], outcome_columns: int) -> list[FactorTerm]:
        """A term at each depth, unless it is too large an interaction."""
        key = inputs, outcome_columns
        terms = self._terms.get(key)
        if terms is None:
            terms = self._terms.setdefault(key, self._listed(inputs, outcome_columns))
        return terms

    def _listed(self, inputs: frozenset[Input], outcome_columns: int) -> list[FactorTerm]:
        expansions = self.expansions.of(inputs)
        depths = max(len(expansion.bases) for expansion in expansions)
        terms = [FactorTerm(expansions, depth) for depth in range(depths)]
        if len(inputs) == 1:
            return terms
        if terms[0].cells > MAX_INTERACTION_CELLS:
            return []
        return [
            term for term in terms if term.size * outcome_columns <= _MAX_INTERACTION_PARAMETERS
        ]
