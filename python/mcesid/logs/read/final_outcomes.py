"""A reward that only each episode's last row has. It is paid once: on ending, or at the end."""

import math
from dataclasses import replace

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints
from mcesid.base.errors import InputError
from mcesid.logs.columns import occur_in
from mcesid.logs.episodes import Episodes
from mcesid.logs.read.keywords import Keywords
from mcesid.logs.read.row_flags import RowFlag, has
from mcesid.logs.read.rules import EpisodeRules, RowRoles, with_final_reward

_SIGNIFICANCE_LEVEL = 1e-4


def _is_unlikely(probability: float, times: float) -> bool:
    """Whether an event of that probability would hardly happen so many times in a row."""
    if times <= 0:
        return False
    return probability <= 0 or times * math.log(probability) < math.log(_SIGNIFICANCE_LEVEL)


def with_final_outcome(episodes: Episodes, keywords: Keywords) -> Episodes:
    """Unchanged, unless every other row's reward is empty or 0."""
    if episodes.reward is None or (episodes.weight != 1).any() or not episodes.is_start_known:
        return episodes
    reward = episodes.reward
    segments = np.flatnonzero(np.diff(episodes.episode, append=-1))  # each episode's last
    if np.count_nonzero(np.nan_to_num(reward)) > len(segments):
        return episodes
    last_rows = episodes.last_rows[segments]
    acts = episodes.has_action[last_rows]
    is_paid = ~np.isnan(reward[last_rows])
    if 2 * np.count_nonzero(acts & is_paid) <= np.count_nonzero(is_paid) or not is_paid.any():
        # The last rows are only observations, so the step that reaches each is the one paid.
        is_reached = ~episodes.is_open[segments] & (episodes.lengths[segments] > 0)
        reward = _moved_back(reward, last_rows[is_reached])
        last_rows = last_rows - is_reached
    other_rewards = np.delete(reward, last_rows)
    if np.nan_to_num(other_rewards).any() or np.isnan(reward[last_rows]).all():
        return episodes
    ends = _EpisodeEnds(replace(episodes, reward=reward), segments, last_rows)
    if np.isnan(other_rewards).all():
        return ends.among_empty_cells(keywords)
    return ends.among_zeros(keywords) or episodes


def _moved_back(reward: Floats, rows: Ints) -> Floats:
    """With the rewards of these rows added to the rows before them."""
    reward = reward.copy()
    reward[rows - 1] = with_final_reward(reward[rows - 1], reward[rows])
    reward[rows] = np.nan
    return reward


class _EpisodeEnds:
    """For each episode: its last segment, and the row there that may hold its outcome."""

    def __init__(self, episodes: Episodes, segments: Ints, rows: Ints) -> None:
        self._episodes = episodes
        self._segments = segments
        self._rows = rows
        self._outcomes: Floats = np.asarray(episodes.reward)[rows]
        self._steps = episodes.first_step[segments] + rows - episodes.row_starts[segments]
        self._is_latest = self._steps == self._steps.max()

    def among_empty_cells(self, keywords: Keywords) -> Episodes:
        has_outcome = ~np.isnan(self._outcomes)
        if not self._steps.any() and not self._episodes.actions.columns:
            return self._episodes  # single rows with no decision in them
        # With no column of endings, an outcome is the sign of one.
        has_ended = (
            self._episodes.terminated[self._segments] if keywords.marks_endings else has_outcome
        )
        return self._paid_once(has_ended, has_outcome)

    def among_zeros(self, keywords: Keywords) -> Episodes | None:
        """None unless chance could not have put every other amount on a last row."""
        is_nonzero = np.nan_to_num(self._outcomes) != 0
        has_ended = self._episodes.terminated[self._segments]
        is_unexplained = is_nonzero & ~(has_ended & ~self._stops_at_limit(has_ended))
        if not _is_unlikely(len(self._rows) / self._episodes.row_starts[-1], is_unexplained.sum()):
            return None
        if (is_unexplained & ~self._is_latest).any():
            if keywords.marks_endings:
                return None
            raise InputError(
                f"Only last rows have a reward other than 0 in column {keywords.reward!r}, and the "
                "episodes differ in length. Say which of them ended with terminated= "
                "(--terminated), since the others were cut off before their reward."
            )
        return self._paid_once(has_ended, (has_ended | self._is_latest) & ~np.isnan(self._outcomes))

    def _stops_at_limit(self, has_ended: Bools) -> Bools:
        """The episodes that end because the study does, and not by their state or by chance."""
        episodes = self._episodes
        is_latest = self._is_latest
        is_stopped = is_latest & has_ended
        earlier_steps = (self._steps + 1).sum() - is_latest.sum()
        if not earlier_steps or 2 * is_stopped.sum() <= is_latest.sum():
            return np.zeros_like(is_stopped)
        hazard = np.count_nonzero(has_ended & ~is_latest) / earlier_steps
        last_rows = episodes.last_rows[self._segments]
        goes_on = np.ones(episodes.row_starts[-1], dtype=bool)
        goes_on[last_rows] = False
        is_passing = occur_in(episodes.observations.columns, goes_on, otherwise=True)[last_rows]
        is_unexplained = 2 * np.count_nonzero(is_passing & is_stopped) > is_stopped.sum()
        return is_stopped & (is_unexplained and _is_unlikely(hazard, is_stopped.sum()))

    def _paid_once(self, has_ended: Bools, has_outcome: Bools) -> Episodes:
        episodes = self._episodes
        segments = self._segments
        is_stopped = self._stops_at_limit(has_ended)
        has_ended = has_ended & ~is_stopped
        is_last_row = self._rows == episodes.last_rows[segments]
        terminated = episodes.terminated.copy()
        is_open = episodes.is_open.copy()
        terminated[segments] = has_ended
        is_newly_ended = has_ended & ~episodes.terminated[segments]
        is_open[segments[is_stopped]] = False
        is_open[segments[is_newly_ended & is_last_row]] = True
        episodes = replace(
            episodes, terminated=terminated, is_open=is_open, lengths=episodes.rows - ~is_open
        )

        reward = np.full(episodes.row_starts[-1], np.nan)
        is_cut_off = has_outcome & ~has_ended
        final_step = int(self._steps[is_cut_off].max()) if is_cut_off.any() else None
        if final_step is None:
            reward[episodes.departures] = 0.0
        is_paid = has_outcome | has_ended
        reward[self._rows[is_paid]] = self._outcomes[is_paid]
        return replace(episodes, reward=reward, final_step=final_step)


def with_counted_final_outcome(
    means: Floats, squares: Floats, rules: EpisodeRules, roles: RowRoles
) -> Floats:
    """As `with_final_outcome`, for the mean rewards of row patterns, which keep no steps."""
    ends = roles.ends_by_action | roles.arrives_at_end
    is_last = has(rules.flags, RowFlag.LAST)
    if squares[~ends & ~is_last].any():
        return means
    cut_off_outcomes = rules.counts[is_last & ~ends & (squares > 0)].sum()
    is_sparse = np.isnan(means[~ends & ~is_last]).all()
    last_share = rules.counts[is_last].sum() / rules.counts.sum()
    if (is_sparse and cut_off_outcomes) or _is_unlikely(last_share, cut_off_outcomes):
        raise InputError(
            f"Column {rules.keywords.reward!r} holds a final outcome, and counts do not keep the "
            "step at which it is paid. Use read_logs, or mark real endings with terminated=."
        )
    is_unpaid = is_sparse & roles.is_step & ~ends & ~np.isnan(means[ends]).all()
    return np.where(is_unpaid, 0.0, means)
