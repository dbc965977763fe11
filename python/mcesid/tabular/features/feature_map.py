"""Terms put together on one operator: θ to potentials, and counts back to feature totals.

g is a transition's features, and q its probability under the base model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Floats, Ints, Matrix, segment_ids, starts_of
from mcesid.base.errors import InputError
from mcesid.base.kernels import core, make_team
from mcesid.base.pickling import Fields
from mcesid.tabular.features import blocks
from mcesid.tabular.features.affinity import Affinity
from mcesid.tabular.features.automatic import automatic_terms
from mcesid.tabular.features.layouts import EntryLayout, Layout, StructuredLayout
from mcesid.tabular.features.linear import BilinearMap, DenseMap, LinearMap, SlotMap
from mcesid.tabular.features.terms import FeatureContext, Term

# Features whose whole covariance costs about as much as one product with it.
_FEW_FEATURES = 32
_AFFINITY_TERM = "similar states"

# Linear maps, each with the part of θ that it takes.
_Maps = list[tuple[Ints | slice, LinearMap]]


class BaseTerms(NamedTuple):
    """With the fixed coefficient 1, the terms and the affinity add up to log q."""

    terms: Sequence[Term] = ()
    affinity: Affinity | None = None


NO_BASE = BaseTerms()


@dataclass(frozen=True, eq=False)
class FeatureMap(Fields):
    layout: Layout
    shape: tuple[int, ...]  # of the grid of states
    terms: list[Term]
    base_terms: list[Term]  # with the fixed coefficient 1, these add up to log q

    @cached_property
    def sizes(self) -> Ints:
        return np.array([term.size for term in self.terms], dtype=np.int64)

    @property
    def size(self) -> int:
        return int(self.sizes.sum())

    @property
    def has_logged_only(self) -> bool:
        return any(term.logged_only for term in self.terms)

    @property
    def is_automatic(self) -> bool:
        return all(term.is_automatic for term in self.terms)

    @property
    def block_of_feature(self) -> Ints:
        return segment_ids(self.sizes)

    def with_affinity(self, affinity: Affinity) -> "FeatureMap":
        """In place of any that it has."""
        if isinstance(self.layout, StructuredLayout):
            updated = replace(self, layout=self.layout.with_affinity(affinity))
        else:
            support = self.layout.support
            rows, next_states = support.entries()
            log_base = affinity.potentials_at(*np.divmod(rows, support.actions), next_states)
            base_terms = [term for term in self.base_terms if term.name != _AFFINITY_TERM]
            base_terms.append(Term(_AFFINITY_TERM, "pairwise", log_base[:, None]))
            updated = replace(self, base_terms=base_terms)
        if updated.layout.size == self.layout.size and "_maps" in vars(self):
            # The slots are the same, so the maps need not be compiled again.
            updated.__dict__["_maps"] = self._maps
        return updated

    def _make_maps(self, terms: list[Term]) -> _Maps:
        """A map for each term without keys, and last a single map for all those with keys."""
        sizes = np.array([term.size for term in terms])
        starts = starts_of(sizes)
        maps: _Maps = []
        for term, start, end in zip(terms, starts[:-1], starts[1:], strict=True):
            if term.keys is None:
                maps.append((slice(start, end), self._unkeyed_map(term)))
        keyed_terms = [term for term in terms if term.keys is not None]
        if keyed_terms:
            is_keyed = np.repeat([term.keys is not None for term in terms], sizes)
            features = np.flatnonzero(is_keyed) if maps else slice(None)
            maps.append((features, self._keyed_map(keyed_terms)))
        return maps

    def _unkeyed_map(self, term: Term) -> LinearMap:
        if term.next_attributes is not None:
            return BilinearMap(self.layout.support, term.design, term.next_attributes)
        if sparse.issparse(term.design):
            return SlotMap(self.layout, [term])
        return DenseMap(self.layout.support, np.asfortranarray(term.design))

    def _keyed_map(self, terms: list[Term]) -> SlotMap:
        if isinstance(self.layout, StructuredLayout):
            return SlotMap(self.layout, terms)
        structured = StructuredLayout.for_terms(terms, self.layout.support, self.shape)
        return SlotMap(structured, terms, expands_to_entries=True)

    @cached_property
    def _maps(self) -> _Maps:
        return self._make_maps(self.terms)

    @property
    def keyed(self) -> tuple[Ints | slice, SlotMap] | None:
        """The features whose terms have keys, and their map to a structured layout."""
        features, last_map = self._maps[-1]
        if isinstance(last_map, SlotMap) and isinstance(last_map.layout, StructuredLayout):
            return features, last_map
        return None

    @cached_property
    def small_dense_designs(self) -> list[Floats] | None:
        """Blocks of [features, entries], if all the features are so stored, and are few."""
        dense_maps = [linear for _, linear in self._maps if isinstance(linear, DenseMap)]
        if len(dense_maps) < len(self._maps) or self.size > _FEW_FEATURES:
            return None
        return [dense_map.design.T for dense_map in dense_maps]

    @cached_property
    def base(self) -> Floats | None:
        """log q, as potentials."""
        if not self.base_terms:
            return None
        coefficients = np.ones((1, len(self.base_terms)))
        return _sum_of_maps(self._make_maps(self.base_terms), coefficients, make_team(1))[0]

    def apply(self, thetas: Floats, team: "core.Team") -> Floats:
        """θ·g, as potentials, for each row of `thetas`."""
        return _sum_of_maps(self._maps, thetas, team)

    def potentials(self, theta: Floats, team: "core.Team") -> Floats:
        """θ·g + log q."""
        potentials: Floats = self.apply(theta[None], team)[0]
        if self.base is not None:
            potentials += self.base
        return potentials

    def pull_back(self, counts: Floats, team: "core.Team", squared: bool = False) -> Floats:
        """Σ counts * g, or Σ counts * g², along the last axis."""
        count_rows = counts.reshape(-1, counts.shape[-1])
        if len(self._maps) == 1:
            _, linear = self._maps[0]
            sums = linear.pull_back(count_rows, squared, team)
        else:
            sums = np.empty((len(count_rows), self.size))
            for features, linear in self._maps:
                sums[:, features] = linear.pull_back(count_rows, squared, team)
        return sums.reshape(*counts.shape[:-1], -1)

    def at(self, rows: Ints, next_states: Ints) -> Matrix:
        """[transitions, features], sparse."""
        order = np.concatenate([np.arange(self.size)[features] for features, _ in self._maps])
        parts = [sparse.csr_array(linear.at(rows, next_states)) for _, linear in self._maps]
        return sparse.hstack(parts, format="csr")[:, np.argsort(order)]

    def extremes(self) -> tuple[Floats, Floats]:
        """Lower and upper bounds on each feature over the support."""
        lows, highs = zip(*map(_term_extremes, self.terms), strict=True)
        return np.concatenate(lows), np.concatenate(highs)


def _term_extremes(term: Term) -> tuple[Floats, Floats]:
    design = term.design
    if term.next_attributes is not None:
        # The extremes of a product are among the products of its factors' extremes.
        row_ends = np.stack(column_extremes(term.design))
        next_ends = np.stack(column_extremes(term.next_attributes))
        design = np.einsum("ip,jq->ijpq", row_ends, next_ends).reshape(4, -1)
    low, high = column_extremes(design)
    if term.kind in ("offset", "link", "listed"):
        # The features are 0 at any transition whose key the term lacks.
        return np.minimum(low, 0), np.maximum(high, 0)
    return low, high


def column_extremes(matrix: Matrix) -> tuple[Floats, Floats]:
    """The least and the greatest value in each column."""
    low = matrix.min(axis=0)
    high = matrix.max(axis=0)
    if sparse.issparse(matrix):
        return low.toarray().ravel(), high.toarray().ravel()
    return low, high


def _sum_of_maps(maps: _Maps, thetas: Floats, team: "core.Team") -> Floats:
    features, linear = maps[0]
    potentials = linear.apply(thetas[:, features], team)
    for features, linear in maps[1:]:
        potentials += linear.apply(thetas[:, features], team)
    return potentials


def choose_layout(terms: list[Term], context: FeatureContext, by_entry: bool) -> Layout:
    """The cheapest operator that holds the terms, once it is known to fit in memory."""
    support = context.support
    if not by_entry and support.pattern is None and all(term.keys is not None for term in terms):
        layout = StructuredLayout.for_terms(terms, support, context.shape)
        # Structure saves nothing once most of the entries are listed.
        if 2 * len(layout.listed) <= support.size:
            return layout
    support.require_room()
    return EntryLayout(support)


def compile_terms(features: Any, context: FeatureContext) -> list[Term]:
    """From the `features` argument: "auto", a block, a function, an array or a list of those."""
    terms = []
    for item in _feature_items(features):
        if isinstance(item, str):
            if item != "auto" or context.transitions is None:
                raise InputError(
                    f"features cannot be {item!r} here. Give an array, blocks from "
                    "mcesid.features, or 'auto' where there are logs."
                )
            terms += automatic_terms(context, context.transitions)
        elif callable(item):
            terms.append(blocks.function(item)._compile(context))
        elif isinstance(item, blocks.Block):
            terms.append(item._compile(context))
        else:
            terms.append(blocks.array_term(item, context))
    if not terms:
        raise InputError("features is empty. Give at least one block.")
    return terms


def _feature_items(features: Any) -> list[Any]:
    if not isinstance(features, list | tuple):
        return [features]
    is_array = any(isinstance(item, list | tuple | int | float) for item in features)
    return [features] if is_array else list(features)


def make_feature_map(
    terms: list[Term], base: BaseTerms, context: FeatureContext, by_entry: bool = False
) -> FeatureMap:
    """`by_entry` is for programs that scale whole rows, which destroys any structure."""
    layout = choose_layout([*terms, *base.terms], context, by_entry)
    features = FeatureMap(layout, context.shape, terms, list(base.terms))
    return features if base.affinity is None else features.with_affinity(base.affinity)
