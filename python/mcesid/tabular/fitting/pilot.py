"""Choosing the default blocks and their penalties on part of logs too large to cross-validate.

A penalty is a prior on a single feature, so it carries over from some states to all of them.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import Floats, Ints, spans
from mcesid.base.counting import distinct
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Axis, Space
from mcesid.spaces.support import Support
from mcesid.tabular.features.automatic import COSTLY_BLOCKS, automatic_terms
from mcesid.tabular.features.feature_map import NO_BASE, make_feature_map
from mcesid.tabular.features.terms import FeatureContext, Term, split_by_term
from mcesid.tabular.fitting.folds import Folds
from mcesid.tabular.fitting.selection import Choice, Options, choose
from mcesid.tabular.fitting.solving import StationaryProblem

# Past this many rows and distinct transitions, a fold's fit takes seconds.
_LARGE_SIZE = 600_000
_PILOT_TRANSITIONS = 40_000  # distinct ones
_STATE_RANGES = 5


@dataclass(frozen=True)
class PilotResult:
    """What the pilot chose. Blocks go by name, since their sizes differ on the whole logs."""

    choice: Choice
    penalties: dict[str, float]
    broad_thetas: dict[str, Floats]  # of the blocks that name no state

    @property
    def dropped_blocks(self) -> frozenset[str]:
        return frozenset(name for name, penalty in self.penalties.items() if math.isinf(penalty))

    def choice_for(self, terms: list[Term]) -> Choice:
        """For the blocks of the whole logs."""
        penalties = np.array([self.penalties.get(term.name, 1.0) for term in terms])
        settings = replace(self.choice.settings, penalties=penalties)
        theta = _start_from(self.broad_thetas, terms) if settings.lookahead == 0 else None
        return replace(self.choice, settings=settings, theta=theta)


def is_large(moves: Transitions) -> bool:
    entry_keys, _ = moves.entries
    return len(moves.states) * len(moves.actions) + len(entry_keys) > _LARGE_SIZE


def run_pilot(
    context: FeatureContext,
    folds: Folds,
    policy: Floats,
    lookahead: int | None,
    team: "core.Team",
    on_progress: ProgressCallback,
) -> PilotResult:
    moves = folds.moves
    pilot_moves, pilot_weights, pilot_policy = _subsample(context, moves, folds.weights, policy)
    states = pilot_moves.states
    support = Support(len(states), len(moves.actions))
    pilot_context = FeatureContext(
        states, moves.actions, support, support, pilot_moves, context.has_terminal
    )
    terms = automatic_terms(pilot_context, pilot_moves, with_edges=True)
    names = [term.name for term in terms]

    features = make_feature_map(terms, NO_BASE, pilot_context)
    problem = StationaryProblem(features, pilot_moves, pilot_policy, team)
    optional_blocks = [names.index(name) for name in COSTLY_BLOCKS if name in names]
    options = Options(lookahead=lookahead, optional_blocks=optional_blocks)
    choice = choose(problem, Folds(pilot_moves, pilot_weights, folds.seed), options, on_progress)
    broad_thetas = {}
    if choice.theta is not None:
        broad_thetas = _broad_thetas(choice.theta, terms)
    penalties = dict(zip(names, choice.settings.penalties.tolist(), strict=True))
    return PilotResult(choice, penalties, broad_thetas)


def _broad_thetas(theta: Floats, terms: list[Term]) -> dict[str, Floats]:
    return {
        term.name: block_theta
        for term, block_theta in split_by_term(theta, terms)
        if term.name not in COSTLY_BLOCKS
    }


def _start_from(block_thetas: dict[str, Floats], terms: list[Term]) -> Floats:
    """A θ for the terms, with 0 for any block that has no θ of its size."""
    parts = []
    for term in terms:
        block_theta = block_thetas.get(term.name)
        if block_theta is None or len(block_theta) != term.size:
            block_theta = np.zeros(term.size)
        parts.append(block_theta)
    return np.concatenate(parts)


def _subsample(
    context: FeatureContext, moves: Transitions, weights: Floats, policy: Floats
) -> tuple[Transitions, Floats, Floats]:
    """The pilot's moves, their weights and the policy, on a grid cut down to the states in use."""
    entry_keys, _ = moves.entries
    kept = _pilot_entries(moves)
    rows, next_states = np.divmod(entry_keys[kept], len(moves.states))
    sources, actions = np.divmod(rows, len(moves.actions))
    used_states, codes = distinct(np.concatenate([sources, next_states]))
    grid, places = _subgrid(context, used_states)
    sources, next_states = np.split(places[codes], 2)

    # As counts, so that a few states with very many visits make no more work than others.
    segments = Transitions.whole(np.ones_like(kept), np.zeros(len(kept), dtype=bool))
    segments["weight"] = moves.entry_counts[kept]
    pilot_moves = Transitions(
        **segments,
        states=grid,
        actions=moves.actions,
        source=sources,
        action=actions,
        next=next_states,
        first_state=sources,
    )
    pilot_weights = moves.entry_totals(weights)[kept]
    pilot_policy = np.tile(policy.mean(axis=0), (len(grid), 1))
    pilot_policy[places] = policy[used_states]
    return pilot_moves, pilot_weights, pilot_policy


def _pilot_entries(moves: Transitions) -> Ints:
    """The distinct transitions from ranges of consecutive states, spread from first to last.

    Rows stay whole, and within a range so do the neighbours on a grid.
    """
    entry_keys, _ = moves.entries
    keys_per_state = len(moves.states) * len(moves.actions)
    length = min(_PILOT_TRANSITIONS // _STATE_RANGES, len(entry_keys))
    first_entries = np.linspace(0, len(entry_keys) - length, _STATE_RANGES).astype(np.int64)
    first_states = entry_keys[first_entries] // keys_per_state
    last_states = entry_keys[first_entries + length - 1] // keys_per_state
    starts = np.searchsorted(entry_keys, first_states * keys_per_state)
    ends = np.searchsorted(entry_keys, (last_states + 1) * keys_per_state)
    return np.unique(spans(starts, ends - starts))


def _subgrid(context: FeatureContext, states: Ints) -> tuple[Space, Ints]:
    """The grid of the positions that the states have on each axis, and their places in it."""
    axes = [distinct(positions) for positions in np.unravel_index(states, context.shape)]
    shape = tuple(len(positions) for positions, _ in axes)
    grid = Space("state", tuple(Axis(range(size), context.is_ordered) for size in shape))
    places = np.ravel_multi_index([codes for _, codes in axes], shape)
    return grid, np.asarray(places)
