"""Terms put together on one operator: θ to potentials, and counts back to feature totals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Floats, Ints, Matrix, owners_of, starts_of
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
_FEW = 32


@dataclass(frozen=True, eq=False)
class FeatureMap(Fields):
    layout: Layout
    shape: tuple[int, ...]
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
    def block_of_feature(self) -> Ints:
        return owners_of(self.sizes)

    def with_affinity(self, affinity: Affinity) -> "FeatureMap":
        """In place of any that it has. There can be no base model beside it."""
        if isinstance(self.layout, StructuredLayout):
            other = replace(self, layout=self.layout.with_affinity(affinity))
        else:
            rows, next_states = self.layout.support.entries()
            logs = affinity.logs[rows // self.layout.support.actions, next_states]
            other = replace(self, base_terms=[Term("similar states", "pairwise", logs[:, None])])
        if other.layout.size == self.layout.size:
            other.__dict__["_maps"] = self._maps
        return other

    def _maps_of(self, terms: list[Term]) -> list[tuple[Ints | slice, LinearMap]]:
        """Maps, each with the features that it serves."""
        support, layout = self.layout.support, self.layout
        starts = starts_of(np.array([term.size for term in terms]))
        maps: list[tuple[Ints | slice, LinearMap]] = []
        for term, first, end in zip(terms, starts[:-1], starts[1:], strict=True):
            if term.next_attributes is not None:
                maps.append(
                    (slice(first, end), BilinearMap(support, term.design, term.next_attributes))
                )
            elif term.keys is None and sparse.issparse(term.design):
                maps.append((slice(first, end), SlotMap(layout, [term])))
            elif term.keys is None:
                maps.append((slice(first, end), DenseMap(support, np.asfortranarray(term.design))))
        if keyed := [term for term in terms if term.keys is not None]:
            is_keyed = np.repeat([term.keys is not None for term in terms], np.diff(starts))
            slots = (
                layout
                if isinstance(layout, StructuredLayout)
                else StructuredLayout.holding(keyed, support, self.shape)
            )
            keyed_map = SlotMap(slots, keyed, spreads=slots is not layout)
            maps.append((np.flatnonzero(is_keyed) if maps else slice(None), keyed_map))
        return maps

    @cached_property
    def _maps(self) -> list[tuple[Ints | slice, LinearMap]]:
        return self._maps_of(self.terms)

    @property
    def keyed(self) -> tuple[Ints | slice, SlotMap] | None:
        """The features whose terms have keys, and their map to a structured layout."""
        own, last = self._maps[-1]
        is_keyed = isinstance(last, SlotMap) and isinstance(last.layout, StructuredLayout)
        return (own, last) if isinstance(last, SlotMap) and is_keyed else None

    @cached_property
    def few_designs(self) -> list[Floats] | None:
        """Blocks of [features, entries], if all the features are so stored, and are few."""
        designs = [own.design.T for _, own in self._maps if isinstance(own, DenseMap)]
        return designs if len(designs) == len(self._maps) and self.size <= _FEW else None

    @cached_property
    def base(self) -> Floats | None:
        """log q, as potentials."""
        if not self.base_terms:
            return None
        return _apply(
            self._maps_of(self.base_terms), np.ones((1, len(self.base_terms))), make_team(1)
        )[0]

    def apply(self, thetas: Floats, team: "core.Team") -> Floats:
        """θ·g, as potentials, for each row of `thetas`."""
        return _apply(self._maps, thetas, team)

    def potentials(self, theta: Floats, team: "core.Team") -> Floats:
        """θ·g + log q."""
        potentials: Floats = self.apply(theta[None], team)[0]
        if self.base is not None:
            potentials += self.base
        return potentials

    def pull_back(self, counts: Floats, team: "core.Team", squared: bool = False) -> Floats:
        """Σ counts * g, or Σ counts * g², along the last axis."""
        rows = counts.reshape(-1, counts.shape[-1])
        if len(self._maps) == 1:
            sums = self._maps[0][1].pull_back(rows, squared, team)
        else:
            sums = np.empty((len(rows), self.size))
            for own, linear in self._maps:
                sums[:, own] = linear.pull_back(rows, squared, team)
        return sums.reshape(*counts.shape[:-1], -1)

    def at(self, rows: Ints, next_states: Ints) -> Matrix:
        """[transitions, features], sparse."""
        order = np.concatenate([np.arange(self.size)[own] for own, _ in self._maps])
        parts = [sparse.csr_array(linear.at(rows, next_states)) for _, linear in self._maps]
        return sparse.hstack(parts, format="csr")[:, np.argsort(order)]

    def extremes(self) -> tuple[Floats, Floats]:
        """Bounds on each feature over the support."""
        lows, highs = [], []
        for term in self.terms:
            if term.next_attributes is not None:
                left, right = (
                    np.stack([x.min(0), x.max(0)]) for x in (term.design, term.next_attributes)
                )
                design = np.einsum("ip,jq->ijpq", left, right).reshape(4, -1)
            else:
                design = term.design
            low, high = design.min(axis=0), design.max(axis=0)
            if sparse.issparse(design):
                low, high = low.toarray().ravel(), high.toarray().ravel()
            if term.kind in ("offset", "link", "listed"):
                low, high = np.minimum(low, 0), np.maximum(high, 0)
            lows.append(low)
            highs.append(high)
        return np.concatenate(lows), np.concatenate(highs)


def _apply(maps: list[tuple[Ints | slice, LinearMap]], thetas: Floats, team: "core.Team") -> Floats:
    potentials = maps[0][1].apply(thetas[:, maps[0][0]], team)
    for own, linear in maps[1:]:
        potentials += linear.apply(thetas[:, own], team)
    return potentials


def choose_layout(terms: Sequence[Term], context: FeatureContext, by_entry: bool) -> Layout:
    """The cheapest operator that holds the terms, once it is known to fit in memory."""
    support = context.support
    if not by_entry and support.pattern is None and all(term.keys is not None for term in terms):
        layout = StructuredLayout.holding(list(terms), support, context.shape)
        if 2 * len(layout.listed) <= support.size:
            return layout
    support.require_room()
    return EntryLayout(support)


def compile_terms(features: Any, context: FeatureContext) -> list[Term]:
    is_list = isinstance(features, list | tuple) and not any(
        isinstance(item, list | tuple | int | float) for item in features
    )
    terms = []
    for item in features if is_list else [features]:
        if isinstance(item, str):
            if item != "auto" or context.record is None:
                raise InputError(
                    f"features cannot be {item!r} here. Give an array, blocks from "
                    "mcesid.features, or 'auto' where there are logs."
                )
            terms += automatic_terms(context, context.record)
        elif isinstance(item, blocks.Block) or callable(item):
            terms.append((blocks.function(item) if callable(item) else item)._compile(context))
        else:
            terms.append(blocks.array_term(item, context, "array"))
    if not terms:
        raise InputError("features is empty. Give at least one block.")
    return terms


def make_feature_map(
    terms: list[Term], base_terms: list[Term], context: FeatureContext, by_entry: bool = False
) -> FeatureMap:
    """`by_entry` is for programs that scale whole rows, which destroys any structure."""
    layout = choose_layout([*terms, *base_terms], context, by_entry)
    return FeatureMap(layout, context.shape, terms, base_terms)
