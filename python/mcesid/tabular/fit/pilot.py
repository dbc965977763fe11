"""Choosing the default blocks and their penalties on part of logs too large to cross-validate.

A penalty is a prior on one feature, so it carries over from some states to all of them.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.counting import distinct
from mcesid.base.kernels import core
from mcesid.base.progress import Tick
from mcesid.spaces.space import Axis, Space
from mcesid.spaces.support import Support
from mcesid.tabular.features.automatic import COSTLY_BLOCKS, automatic_terms
from mcesid.tabular.features.feature_map import make_feature_map
from mcesid.tabular.features.terms import FeatureContext
from mcesid.tabular.fit.likelihood import Likelihood
from mcesid.tabular.fit.selection import Choice, choose
from mcesid.tabular.record import Record

# Past this many rows and distinct transitions, a fold's fit takes seconds.
_LARGE_SIZE = 600_000
_PILOT_TRANSITIONS = 100_000  # distinct ones
_PILOT_RUNS = 5


@dataclass(frozen=True)
class Plan:
    omitted: frozenset[str]
    penalties: dict[str, float]
    choice: Choice


def is_large(record: Record) -> bool:
    return len(record.states) * len(record.actions) + len(record.entries[0]) > _LARGE_SIZE


def _pilot_transitions(record: Record) -> Bools:
    """Those from runs of consecutive states, spread evenly from the first state to the last.

    Rows stay whole, and within a run so do the neighbours on a grid.
    """
    sources = record.entries[0] // (len(record.states) * len(record.actions))
    length = min(_PILOT_TRANSITIONS // _PILOT_RUNS, len(sources))
    is_chosen = np.zeros(len(record.states), dtype=bool)
    for first in np.linspace(0, len(sources) - length, _PILOT_RUNS).astype(np.int64):
        is_chosen[sources[first] : sources[first + length - 1] + 1] = True
    return is_chosen[record.source]


def _shrunk(context: FeatureContext, used: Ints) -> tuple[Space, Ints]:
    """The grid of the positions that `used` has on each axis, and those states' places in it."""
    axes = [distinct(position) for position in np.unravel_index(used, context.shape)]
    shape = tuple(len(positions) for positions, _ in axes)
    space = Space("state", tuple(Axis(range(size), context.is_ordered) for size in shape))
    return space, np.asarray(np.ravel_multi_index([codes for _, codes in axes], shape))


def plan(
    context: FeatureContext,
    record: Record,
    weights: Floats,
    policy: Floats,
    lookahead: int | None,
    seed: int,
    team: "core.Team",
    tick: Tick,
) -> Plan:
    is_kept = _pilot_transitions(record)
    pilot = record.part(is_kept)
    used, codes = distinct(np.concatenate([pilot.source, pilot.next]))
    states, places = _shrunk(context, used)
    source, reached = np.split(places[codes], 2)
    pilot = replace(
        pilot, states=states, source=source, next=reached, first_state=source[pilot.starts[:-1]]
    )
    own_policy = np.tile(policy.mean(axis=0), (math.prod(states.shape), 1))
    own_policy[places] = policy[used]

    support = Support(len(states), len(record.actions))
    small = FeatureContext(states, record.actions, support, support, pilot, context.has_terminal)
    terms = automatic_terms(small, pilot, with_edges=True)
    names = [term.name for term in terms]
    likelihood = Likelihood(make_feature_map(terms, [], small), pilot, own_policy, team)
    optional = [names.index(name) for name in COSTLY_BLOCKS if name in names]
    choice = choose(likelihood, pilot, weights[is_kept], None, lookahead, seed, tick, optional)
    return Plan(
        frozenset(np.array(names)[np.isinf(choice.penalties)].tolist()),
        dict(zip(names, choice.penalties.tolist(), strict=True)),
        replace(choice, theta=None),
    )
