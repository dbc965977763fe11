"""Learning classes of states from the logs, and a quick test of whether there are any."""

import math
from collections.abc import Callable

import numpy as np

from mcesid.base.arrays import Floats, Ints, find, ratio
from mcesid.base.kernels import core
from mcesid.logs.transitions import Transitions
from mcesid.spaces.support import move_codes
from mcesid.tabular.features.automatic import band_codes
from mcesid.tabular.features.classes import StateClasses
from mcesid.tabular.features.terms import FeatureContext

# Classes and positions foresee moves that the logs lack, so they need this share of such moves.
MIN_UNSEEN_SHARE = 0.05
_FEWEST_STATES = 100
_CLASSES_PER_ROOT_STATE = 0.6
_MOST_CLASSES = 256
_WIDEST_WINDOW = 5  # steps
# The window narrows on logs so long that the moves alone say enough.
_MOST_NEIGHBOURS = 8_000_000
_EXCHANGE_ROUNDS = 4
# The quick test.
_TESTED_CLASSES = 8
_TESTED_SHARE = 0.2  # of the links
_MOST_TESTED_LINKS = 20_000
_CLEAR_DEVIATIONS = 4.0


def learn_classes(
    moves: Transitions, weights: Floats, team: "core.Team", on_progress: Callable[[], None]
) -> StateClasses:
    states = len(moves.states)
    link_keys, _ = moves.links
    sources, next_states = np.divmod(
        link_keys[moves.link_totals(moves.entry_totals(weights)) > 0], states
    )
    # The pairs of classes for each action should not outnumber the distinct transitions.
    affordable = math.isqrt(len(moves.entries[0]) // len(moves.actions))
    wanted = round(_CLASSES_PER_ROOT_STATE * math.sqrt(np.count_nonzero(np.bincount(sources))))
    count = max(min(wanted, affordable, _MOST_CLASSES), 1)
    window = max(min(_WIDEST_WINDOW, _MOST_NEIGHBOURS // len(weights), len(weights)), 1)
    of_source, of_next = core.cluster_states(
        states,
        len(moves.actions),
        (moves.source, moves.action, moves.next, moves.segment),
        weights,
        classes=count,
        window=window,
        exchange_rounds=_EXCHANGE_ROUNDS,
        team=team,
        on_progress=on_progress,
    )
    return StateClasses.for_links(count, of_source, of_next, sources, next_states)


def may_have_classes(context: FeatureContext, moves: Transitions, team: "core.Team") -> bool:
    """Whether many moves are new and far, and other logged moves could have foreseen them.

    A grid of several columns has its positions in place of classes.
    """
    states = len(context.states)
    if states < _FEWEST_STATES or len(context.shape) > 1 or not context.support.is_full:
        return False
    link_keys, _ = moves.links
    # By Good and Turing's estimate, new links are as frequent as those that were logged once.
    single_links = link_keys[moves.link_totals(moves.entry_counts) <= 1]
    enough = max(MIN_UNSEEN_SHARE * moves.transitions, 1)
    if len(single_links) < enough:
        return False
    offsets = move_codes(context.shape, *np.divmod(single_links, states))
    far_links = int(np.count_nonzero(find(band_codes(context, link_keys), offsets) < 0))
    return far_links >= enough and _are_clustered(link_keys, states, team)


def _are_clustered(link_keys: Ints, states: int, team: "core.Team") -> bool:
    """Whether a few classes, learnt from most of the links, predict the others' clearly."""
    sources, next_states = np.divmod(link_keys, states)
    share = min(_TESTED_SHARE, _MOST_TESTED_LINKS / len(link_keys))
    is_tested = np.random.default_rng(0).random(len(link_keys)) < share
    weights = np.where(is_tested, 0.0, 1.0)
    zeros = np.zeros_like(sources)
    of_source, of_next = core.cluster_states(
        states,
        1,
        (sources, zeros, next_states, zeros),
        weights,
        classes=_TESTED_CLASSES,
        window=1,
        exchange_rounds=0,
        team=team,
        on_progress=lambda: None,
    )
    # The chi-squared test of independence. Under it, the statistic's variance is twice its mean.
    pairs = of_source[sources[is_tested]] * _TESTED_CLASSES + of_next[next_states[is_tested]]
    observed = np.bincount(pairs, minlength=_TESTED_CLASSES**2).reshape(_TESTED_CLASSES, -1)
    expected = ratio(np.outer(observed.sum(axis=1), observed.sum(axis=0)), len(pairs))
    statistic = ratio((observed - expected) ** 2, expected).sum()
    freedom = (_TESTED_CLASSES - 1) ** 2
    return bool(statistic > freedom + _CLEAR_DEVIATIONS * math.sqrt(2 * freedom))
