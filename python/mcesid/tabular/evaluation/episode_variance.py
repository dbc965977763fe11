"""The cluster-robust variance of a value: the scatter of its influence between episodes."""

from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Floats, ratio, totals
from mcesid.base.counting import distinct
from mcesid.evaluation.estimates import variance_between
from mcesid.logs.folds import resampling_units
from mcesid.tabular.evaluation.counts import TransitionCounts
from mcesid.tabular.learnt_reward import LoggedRewards


@dataclass(frozen=True)
class Influences:
    """By how much each thing that the logs may show moves a value."""

    of_results: Floats  # for each of the distinct logged results
    of_actions: Floats | None  # [rows], where current practice is estimated
    of_starts: Floats | None  # [S]: the value of beginning there, if the starts are the logs' own
    of_rewards: Floats | None  # of a unit of each logged reward's residual


def _of_first_rows(counts: TransitionCounts, values: Floats) -> Floats:
    """For each segment."""
    transitions = counts.transitions
    firsts = transitions.first_segments
    states = transitions.first_state[firsts]
    if transitions.is_aggregated:
        live_shares = ratio(counts.live_start, transitions.initial())[states]
    else:
        live_shares = 1.0 - (transitions.terminated & (transitions.lengths == 0))[firsts]
    influences = np.zeros(len(transitions.lengths))
    influences[firsts] = values[states] * live_shares - counts.live_start @ values
    return influences / transitions.weight[firsts].sum()


def episode_variance(
    counts: TransitionCounts, influences: Influences, residuals: LoggedRewards | None
) -> float:
    transitions = counts.transitions
    segments = len(transitions.lengths)
    of_steps = influences.of_results[counts.logged_results.of_step]
    if influences.of_actions is not None:
        of_steps += influences.of_actions[transitions.row]
    of_segments = totals(transitions.segment, of_steps, segments)
    if influences.of_starts is not None:
        of_segments += _of_first_rows(counts, influences.of_starts)
    reward_weights = np.zeros(segments)
    if residuals is not None and influences.of_rewards is not None:
        weights = influences.of_rewards
        of_segments += totals(residuals.segment, weights * residuals.reward, segments)
        reward_weights = totals(residuals.segment, weights * residuals.count, segments)

    groups = transitions.groups
    if groups is not None:
        sums = (transitions.weight * of_segments) @ groups.shares
        sums += (reward_weights @ groups.shares) * groups.reward_excess
        between_groups = variance_between(sums[groups.shares.sum(axis=0) > 0])
        return max(between_groups, float(transitions.weight @ of_segments**2))
    pieces, units = resampling_units(transitions)
    if units is None:
        return float(transitions.weight @ of_segments**2)
    episodes = distinct(transitions.episode)[1]
    between_episodes = variance_between(totals(episodes, transitions.weight * of_segments, 0))
    if pieces is transitions:
        return between_episodes
    of_blocks = totals(units[pieces.segment], transitions.count * of_steps, 0)
    return max(between_episodes, variance_between(of_blocks))
