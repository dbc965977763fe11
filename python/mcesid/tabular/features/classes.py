"""Classes of states, and the feature blocks that they give. See cpp/operators/classes.hpp."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, Ints, find
from mcesid.base.counting import distinct
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.tabular.features.terms import Term, for_all_actions, identity, split_by_term


@dataclass(frozen=True, eq=False)
class StateClasses(Fields):
    """A state has one class as a source, and another as a next state.

    It also has a gain, which is a feature of its own, for each class that it was logged with.
    """

    count: int
    of_source: Ints  # [S]
    of_next: Ints  # [S]
    source_keys: Ints  # of the gains, ascending: source * count + next state's class
    next_keys: Ints  # source's class * S + next state

    @classmethod
    def for_links(
        cls, count: int, of_source: Ints, of_next: Ints, sources: Ints, next_states: Ints
    ) -> "StateClasses":
        source_keys, _ = distinct(sources * count + of_next[next_states])
        next_keys, _ = distinct(of_source[sources] * len(of_next) + next_states)
        return cls(count, of_source, of_next, source_keys, next_keys)

    @cached_property
    def kernel(self) -> "core.Classes":
        return core.Classes(
            self.count, self.of_source, self.source_keys, self.of_next, self.next_keys
        )

    def terms(self, actions: int) -> list[Term]:
        pairs = self.count**2
        pair_keys = np.arange(pairs * actions)
        shared_pairs = for_all_actions(identity(pairs), actions)
        terms = [Term("class and next class", "class pair", shared_pairs, pair_keys)]
        if actions > 1:
            name = "class, action and next class"
            terms.append(Term(name, "class pair", identity(len(pair_keys)), pair_keys))
        source_gains = np.arange(len(self.source_keys))
        next_gains = np.arange(len(self.next_keys))
        return [
            *terms,
            Term.of_logged("state and next class", "source gain", source_gains),
            Term.of_logged("class and next state", "next gain", next_gains),
        ]


@dataclass(frozen=True, eq=False)
class ClassAffinity(Fields):
    """The potentials that a fit has found for the classes' blocks."""

    classes: StateClasses
    pairs: Floats  # [source's class, next state's class, action]
    source_gains: Floats
    next_gains: Floats

    @classmethod
    def of(
        cls, classes: StateClasses, actions: int, terms: list[Term], theta: Floats
    ) -> "ClassAffinity":
        """From the weights of terms of these classes."""
        sums = dict.fromkeys(("class pair", "source gain", "next gain"), np.zeros(1))
        for term, block_theta in split_by_term(theta, terms):
            sums[term.kind] = sums[term.kind] + term.design @ block_theta
        pairs = sums["class pair"].reshape(classes.count, classes.count, actions)
        return cls(classes, pairs, sums["source gain"], sums["next gain"])

    def as_terms(self, name: str) -> list[Term]:
        """Single-feature terms that add up to these potentials."""
        return [
            Term(name, "class pair", self.pairs.reshape(-1, 1), np.arange(self.pairs.size)),
            Term(
                name, "source gain", self.source_gains[:, None], np.arange(len(self.source_gains))
            ),
            Term(name, "next gain", self.next_gains[:, None], np.arange(len(self.next_gains))),
        ]

    @cached_property
    def kernel(self) -> "core.ClassAffinity":
        return core.ClassAffinity(
            self.classes.kernel, self.pairs, self.source_gains, self.next_gains
        )

    def potentials_at(self, sources: Ints, actions: Ints, next_states: Ints) -> Floats:
        classes = self.classes
        source_class = classes.of_source[sources]
        next_class = classes.of_next[next_states]
        # A gain that is not found is at -1, where 0 is appended.
        source_gain = find(classes.source_keys, sources * classes.count + next_class)
        next_gain = find(classes.next_keys, source_class * len(classes.of_next) + next_states)
        potentials: Floats = self.pairs[source_class, next_class, actions]
        potentials += np.append(self.source_gains, 0.0)[source_gain]
        potentials += np.append(self.next_gains, 0.0)[next_gain]
        return potentials
