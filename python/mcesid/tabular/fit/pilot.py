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

_PILOT_TRANSITIONS = 150_000  # distinct ones
_MOST_REPEATED = 2_000_000


@dataclass(frozen=True)
class Plan:
    omitted: frozenset[str]
    penalties: dict[str, float]
    choice: Choice


def _central_transitions(record: Record) -> Bools:
    """Those from a run of consecutive states around the median, so that rows stay whole."""
    sources = record.entries[0] // (len(record.states) * len(record.actions))
    middle = np.searchsorted(sources, np.median(record.source))
    first = int(
        np.clip(middle - _PILOT_TRANSITIONS // 2, 0, max(len(sources) - _PILOT_TRANSITIONS, 0))
    )
    low, high = sources[first : first + _PILOT_TRANSITIONS][[0, -1]]
    is_central = (record.source >= low) & (record.source <= high)
    return is_central & (is_central.cumsum() <= _MOST_REPEATED)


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
    is_kept = _central_transitions(record)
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
    small = FeatureContext(states, record.actions, support, support, pilot)
    terms = automatic_terms(small, pilot, with_edges=True)
    names = [term.name for term in terms]
    likelihood = Likelihood(make_feature_map(terms, [], small), pilot, own_policy, team)
    optional = [names.index(name) for name in COSTLY_BLOCKS if name in names]
    choice = choose(likelihood, pilot, weights[is_kept], None, lookahead, seed, tick, optional)
    return Plan(
        frozenset(names[block] for block in choice.dropped),
        dict(zip(names, choice.penalties.tolist(), strict=True)),
        replace(choice, theta=None),
    )
