"""Which of a round's significant terms join a factor now.

Terms that stand in for one another would share the credit, and then none could be pruned. So the
simplest or the strongest joins, and the rest must still be significant once it is fitted.
"""

import itertools

from mcesid.factored.candidate_scores import SignificantTerm
from mcesid.factored.factor import FactorTerm
from mcesid.factored.inputs import Input
from mcesid.factored.schema import Schema

_MAX_TERMS_A_ROUND = 6


class _Intake:
    """The terms that have joined in this round so far."""

    def __init__(self, schema: Schema, used: set[Input], new_main_effects: set[Input]) -> None:
        self._schema = schema
        self._used = used
        self._new_main_effects = new_main_effects
        self._past_joined: set[Input] = set()
        self._columns_joined: set[tuple[int, ...]] = set()

    def is_running(self, input_: Input) -> bool:
        return self._schema.variables[input_.variable].is_running

    def _new_past(self, term: FactorTerm) -> set[Input]:
        return set(filter(self._schema.is_past, term.inputs)) - self._used

    def _columns_of(self, term: FactorTerm) -> tuple[int, ...]:
        sources = (self._schema.sources_of(input_.variable) for input_ in term.inputs)
        return tuple(sorted(itertools.chain.from_iterable(sources)))

    def has_simpler_rival(self, term: FactorTerm) -> bool:
        """An interaction shares in the evidence of a main effect."""
        if not term.is_interaction:
            return False
        if any(map(self.is_running, self._new_past(term))):
            return any(map(self._schema.is_past, self._new_main_effects))
        return not self._new_main_effects.isdisjoint(term.inputs)

    def overlaps_the_past(self, term: FactorTerm) -> bool:
        """A running input stands in for any part of the past."""
        new_past = self._new_past(term)
        are_rivals = bool(new_past and self._past_joined)
        return are_rivals and any(map(self.is_running, new_past | self._past_joined))

    def repeats_columns(self, term: FactorTerm) -> bool:
        return self._columns_of(term) in self._columns_joined

    def join(self, term: FactorTerm) -> None:
        self._past_joined |= self._new_past(term)
        self._columns_joined.add(self._columns_of(term))


def _admitted(
    intake: _Intake, significant: list[SignificantTerm]
) -> tuple[list[SignificantTerm], list[SignificantTerm]]:
    by_term = {candidate.term: candidate for candidate in significant}
    joining: list[SignificantTerm] = []
    waiting = []
    for candidate in sorted(significant, key=lambda candidate: -candidate.evidence):
        term = candidate.term
        if term.is_main_effect and intake.is_running(term.inputs[0]):
            # Its line comes before its bends, since only that carries a trend past the logs.
            candidate = by_term.get(term._replace(depth=0), candidate)
        if intake.repeats_columns(term) or len(joining) == _MAX_TERMS_A_ROUND:
            continue
        if intake.has_simpler_rival(term) or intake.overlaps_the_past(term):
            waiting.append(candidate)
        else:
            intake.join(term)
            joining.append(candidate)
    return joining, waiting


def admissions(
    schema: Schema, significant: list[SignificantTerm], used: set[Input]
) -> tuple[list[SignificantTerm], list[SignificantTerm]]:
    """Those that join, the strongest first, and those that only wait for a rival."""
    main_effects = [candidate for candidate in significant if candidate.term.is_main_effect]
    rivals, _ = _admitted(_Intake(schema, used, set()), main_effects)
    new_main_effects = {candidate.term.inputs[0] for candidate in rivals} - used
    return _admitted(_Intake(schema, used, new_main_effects), significant)
