"""Choosing the default blocks and their penalties on part of logs too large to cross-validate.

A penalty is a prior on one feature, so it carries over from some states to all of them.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mcesid.base.arrays import Floats, Ints, spans, totals
from mcesid.base.counting import distinct
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Axis, Space
from mcesid.spaces.support import Support
from mcesid.tabular.features.automatic import COSTLY_BLOCKS, automatic_terms
from mcesid.tabular.features.feature_map import make_feature_map
from mcesid.tabular.features.terms import FeatureContext, Term
from mcesid.tabular.fitting.likelihood import Likelihood
from mcesid.tabular.fitting.selection import Choice, choose
from mcesid.tabular.fitting.solving import solve

# Past this many rows and distinct transitions, a fold's fit takes seconds.
_LARGE_SIZE = 600_000
_PILOT_TRANSITIONS = 100_000  # distinct ones
_PILOT_RUNS = 5


@dataclass(frozen=True)
class Plan:
    omitted: frozenset[str]
    penalties: dict[str, float]
    weights: dict[str, Floats]  # of the blocks that name no state
    choice: Choice

    def choice_for(self, terms: list[Term]) -> Choice:
        """For the blocks of the whole logs."""
        penalties = np.array([self.penalties.get(term.name, 1.0) for term in terms])
        theta = None if self.choice.lookahead else _joined(self.weights, terms)
        return replace(self.choice, penalties=penalties, theta=theta)


def _broad_weights(theta: Floats, terms: list[Term]) -> dict[str, Floats]:
    parts = np.split(theta, np.cumsum([term.size for term in terms])[:-1])
    return {
        term.name: own
        for term, own in zip(terms, parts, strict=True)
        if term.name not in COSTLY_BLOCKS
    }


def _joined(weights: dict[str, Floats], terms: list[Term]) -> Floats:
    """A start, with 0 for any block that has no weights of its size."""
    parts = [weights.get(term.name, ()) for term in terms]
    return np.concatenate(
        [
            own if len(own) == term.size else np.zeros(term.size)
            for term, own in zip(terms, parts, strict=True)
        ]
    )


def is_large(record: Transitions) -> bool:
    return len(record.states) * len(record.actions) + len(record.entries[0]) > _LARGE_SIZE


def _pilot_entries(record: Transitions) -> Ints:
    """The distinct transitions from runs of consecutive states, spread from the first to the last.

    Rows stay whole, and within a run so do the neighbours on a grid.
    """
    keys, span = record.entries[0], len(record.states) * len(record.actions)
    length = min(_PILOT_TRANSITIONS // _PILOT_RUNS, len(keys))
    firsts = np.linspace(0, len(keys) - length, _PILOT_RUNS).astype(np.int64)
    begins, ends = (
        np.searchsorted(keys, own * span)
        for own in (keys[firsts] // span, keys[firsts + length - 1] // span + 1)
    )
    return np.unique(spans(begins, ends - begins))


def _shrunk(context: FeatureContext, used: Ints) -> tuple[Space, Ints]:
    """The grid of the positions that `used` has on each axis, and those states' places in it."""
    axes = [distinct(position) for position in np.unravel_index(used, context.shape)]
    shape = tuple(len(positions) for positions, _ in axes)
    space = Space("state", tuple(Axis(range(size), context.is_ordered) for size in shape))
    return space, np.asarray(np.ravel_multi_index([codes for _, codes in axes], shape))


def plan(
    context: FeatureContext,
    record: Transitions,
    weights: Floats,
    policy: Floats,
    lookahead: int | None,
    seed: int,
    team: "core.Team",
    on_progress: ProgressCallback,
) -> Plan:
    kept, (keys, entry) = _pilot_entries(record), record.entries
    counts, weights = (totals(entry, own, len(keys))[kept] for own in (record.count, weights))
    rows, reached = np.divmod(keys[kept], len(record.states))
    source, action = np.divmod(rows, len(record.actions))
    used, codes = distinct(np.concatenate([source, reached]))
    states, places = _shrunk(context, used)
    source, reached = np.split(places[codes], 2)
    # As counts, so that a few states with very many visits make no more work than others.
    runs = Transitions.whole(np.ones_like(kept), np.zeros(len(kept), dtype=bool))
    runs["weight"] = counts
    pilot = Transitions(
        **runs,
        states=states,
        actions=record.actions,
        source=source,
        action=action,
        next=reached,
        first_state=source,
    )
    own_policy = np.tile(policy.mean(axis=0), (math.prod(states.shape), 1))
    own_policy[places] = policy[used]

    support = Support(len(states), len(record.actions))
    small = FeatureContext(states, record.actions, support, support, pilot, context.has_terminal)
    terms = automatic_terms(small, pilot, with_edges=True)
    names = [term.name for term in terms]

    def likelihood_of(own: list[Term]) -> Likelihood:
        return Likelihood(make_feature_map(own, [], small), pilot, own_policy, team)

    # The broad blocks alone are quick to fit, and spare the others most of their steps.
    broad = [term for term in terms if term.name not in COSTLY_BLOCKS]
    rough = solve(
        likelihood_of(broad),
        weights,
        np.ones(len(broad)),
        0,
        None,
        1.0,
        on_progress=partial(on_progress, "pilot"),
    )
    choice = choose(
        likelihood_of(terms),
        pilot,
        weights,
        None,
        lookahead,
        seed,
        on_progress,
        [names.index(name) for name in COSTLY_BLOCKS if name in names],
        start=_joined(_broad_weights(rough.x, broad), terms),
    )
    return Plan(
        frozenset(np.array(names)[np.isinf(choice.penalties)].tolist()),
        dict(zip(names, choice.penalties.tolist(), strict=True)),
        _broad_weights(rough.x, broad)
        if choice.theta is None
        else _broad_weights(choice.theta, terms),
        choice,
    )
