"""The counts that a model's file keeps in place of its logs. They hold no episode of anyone's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mcesid.base.arrays import AnyArray, Floats, Ints, ratio, sum_if_known, totals
from mcesid.base.counting import distinct
from mcesid.logs.columns import combinations
from mcesid.logs.groups import FEWEST_UNITS, GROUPS, EpisodeGroups, dealt, reward_excess
from mcesid.logs.transitions import Transitions
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Spaces
from mcesid.tabular.evaluation.counts import TransitionCounts
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.unseen_steps import UnseenSteps

NO_STEP = -2  # in place of a next state: an episode's start, or a reward with no step after it
MAY_HAVE_ENDED = -1  # in place of an ending, where the logs do not say
_EPISODES_A_GROUP = 5  # at least, so that no group shows one person
_STEP_FIELDS = "state", "action", "next", "ending", "logged_by", "count", "rewarded", "mean_reward"


@dataclass(frozen=True)
class StepCounts:
    """The distinct steps of some logs, and where their episodes began."""

    state: Ints
    action: Ints
    next: Ints  # or -1 if no observation followed, or NO_STEP
    ending: Ints  # 0 if the episode went on, and else one more than its outcome
    logged_by: Ints
    count: Floats
    rewarded: Floats  # 1 if these steps had a reward, and else 0
    mean_reward: Floats
    reward_scatter: float  # the squared deviations from those means
    ending_scatter: float | None  # the part of them at endings by the action
    starts: Floats  # [S]
    variance_inflation: float
    groups: EpisodeGroups | None  # of the steps, and then of the states in which episodes began

    @classmethod
    def of(cls, transitions: Transitions, group_count: int = 0) -> "StepCounts":
        """Whole episodes are dealt into so many groups, if any."""
        ending = np.where(transitions.terminated, 1 + transitions.outcome, 0)
        ending[transitions.may_have_ended] = MAY_HAVE_ENDED
        is_last = transitions.is_last_of(ending != 0)
        columns: list[AnyArray] = [
            transitions.source,
            transitions.action,
            transitions.next,
            np.where(is_last, ending[transitions.segment], 0),
            transitions.logged_by[transitions.segment],
            transitions.segment,
            transitions.count,
            np.full(len(is_last), np.nan) if transitions.reward is None else transitions.reward,
        ]
        if transitions.last_action is not None and transitions.last_reward is not None:
            paid = np.flatnonzero(~np.isnan(transitions.last_reward))
            last_rows = [
                transitions.last_state[paid],
                transitions.last_action[paid],
                np.full(len(paid), NO_STEP),
                np.zeros_like(paid),
                transitions.logged_by[paid],
                paid,
                transitions.weight[paid],
                transitions.last_reward[paid],
            ]
            columns = list(map(np.append, columns, last_rows))
        *keys, segments, count, reward = columns
        rewarded = ~np.isnan(reward)
        codes = [key - key.min(initial=0) for key in (*keys, rewarded.astype(np.int64))]
        examples, places = combinations(codes)

        counts = totals(places, count, len(examples))
        reward = np.where(rewarded, reward, 0.0)
        means = ratio(totals(places, count * reward, len(examples)), counts)
        squares = totals(places, count * (reward - means[places]) ** 2, len(examples))
        state, action, next_state, ended, logged_by = (key[examples] for key in keys)
        ending_squares = float(squares[(next_state == -1) & (ended > 0)].sum())
        groups = transitions.groups
        if group_count:
            group = dealt(transitions.episode, group_count)
            moments = rewarded * count, reward * count
            excess = reward_excess(places, group[segments], *moments, group_count)
            size = len(group)
            groups = EpisodeGroups.of(np.arange(size), group, np.ones(size), size, excess)
        return cls(
            state,
            action,
            next_state,
            ended,
            logged_by,
            counts,
            rewarded[examples].astype(np.float64),
            means,
            float(squares.sum()) + transitions.reward_scatter,
            sum_if_known([ending_squares, transitions.ending_scatter]),
            start_counts(transitions),
            transitions.variance_inflation,
            groups and _regrouped(groups, transitions, segments, places, count),
        )

    @classmethod
    def joined(cls, parts: Sequence["StepCounts"], starts: Floats) -> "StepCounts":
        columns = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in _STEP_FIELDS
        }
        scatter = sum(part.reward_scatter for part in parts)
        return cls(
            **columns,
            reward_scatter=scatter,
            ending_scatter=sum_if_known(part.ending_scatter for part in parts),
            starts=starts,
            variance_inflation=parts[0].variance_inflation,
            groups=_joined_groups(parts, starts),
        )

    def as_transitions(
        self, data: Spaces, logged_by_names: list[Label], is_start_known: bool
    ) -> Transitions:
        """With a segment for each distinct step, and an empty one for each start."""
        start_states = np.flatnonzero(self.starts)

        def padded(values: AnyArray, of_starts: AnyArray | float) -> AnyArray:
            return np.append(values, np.broadcast_to(of_starts, len(start_states)))

        is_step = self.next != NO_STEP
        reward = np.where(self.rewarded > 0, self.mean_reward, np.nan)
        has_reward = bool(self.rewarded.any())
        segments = len(is_step) + len(start_states)
        return Transitions(
            lengths=padded(is_step.astype(np.int64), 0),
            is_open=padded(self.next == -1, False),
            terminated=padded(self.ending > 0, False),
            may_have_ended=padded(self.ending == MAY_HAVE_ENDED, False),
            outcome=padded((self.ending - 1).clip(min=0), 0),
            first_step=padded(np.ones_like(self.state), 0),
            episode=np.arange(segments),
            logged_by=padded(self.logged_by, self.logged_by.min(initial=len(logged_by_names) - 1)),
            weight=padded(self.count, self.starts[start_states]),
            episode_names=range(segments),
            logged_by_names=logged_by_names,
            outcomes=data.outcomes,
            is_aggregated=True,
            is_start_known=is_start_known,
            reward_scatter=self.reward_scatter,
            ending_scatter=self.ending_scatter,
            variance_inflation=self.variance_inflation,
            groups=self.groups,
            states=data.states,
            actions=data.actions,
            source=self.state[is_step],
            action=self.action[is_step],
            next=self.next[is_step],
            first_state=padded(self.state, start_states),
            reward=reward[is_step] if has_reward else None,
            last_action=padded(self.action, 0) if has_reward else None,
            last_reward=padded(np.where(is_step, np.nan, reward), np.nan) if has_reward else None,
        )


def _regrouped(
    groups: EpisodeGroups, transitions: Transitions, segments: Ints, places: Ints, counts: Floats
) -> EpisodeGroups:
    """From the segments' own. Each step has a segment, a place once counted, and a count."""
    firsts = transitions.first_segments
    firsts = firsts[transitions.weight[firsts] > 0]
    start_places = distinct(transitions.first_state[firsts])[1]
    places = np.append(places, places.max(initial=-1) + 1 + start_places)
    counts = np.append(counts, transitions.weight[firsts])
    shares = groups.shares[np.append(segments, firsts)].tocoo()
    weights = shares.data * counts[shares.row]
    size = places.max() + 1
    return EpisodeGroups.of(places[shares.row], shares.col, weights, size, groups.reward_excess)


def _joined_groups(parts: Sequence[StepCounts], starts: Floats) -> EpisodeGroups | None:
    """No two parts share a group."""
    grouped = [(part, part.groups) for part in parts if part.groups is not None]
    if len(grouped) < len(parts):
        return None
    of_steps, of_starts = [], []
    states = np.flatnonzero(starts)
    for part, groups in grouped:
        of_steps.append(groups.shares[: len(part.count)])
        start_states = np.flatnonzero(part.starts)
        places = np.searchsorted(states, start_states), np.arange(len(start_states))
        weights = part.starts[start_states] / starts[start_states]
        among_all = sparse.csr_array((weights, places), (len(states), len(start_states)))
        of_starts.append(among_all @ groups.shares[len(part.count) :])
    shares = sparse.vstack([sparse.block_diag(of_steps), sparse.hstack(of_starts)])
    excess = np.concatenate([groups.reward_excess for _, groups in grouped])
    return EpisodeGroups(sparse.csr_array(shares), excess)


def start_counts(transitions: Transitions) -> Floats:
    first = transitions.first_segments
    return totals(
        transitions.first_state[first], transitions.weight[first], len(transitions.states)
    )


@dataclass(frozen=True, eq=False)
class SavedCounts(TransitionCounts):
    """Each half of the episodes is counted apart, so that a plan can still be cross-fitted."""

    parts: Sequence[StepCounts]

    @classmethod
    def of_parts(
        cls,
        data: DiscreteData,
        parts: Sequence[StepCounts],
        starts: Floats,
        names: list[Label],
        unseen: UnseenSteps | None,
    ) -> "SavedCounts":
        is_start_known = data.logged is None or data.logged.is_start_known
        transitions = StepCounts.joined(parts, starts).as_transitions(data, names, is_start_known)
        return cls(data, transitions, parts, unseen=unseen)

    def halves(self, seed: int) -> Sequence[Transitions]:
        if len(self.parts) == 1:
            return super().halves(seed)
        names, is_start_known = self.transitions.logged_by_names, self.transitions.is_start_known
        return [part.as_transitions(self.data, names, is_start_known) for part in self.parts]


def parts_to_save(counts: TransitionCounts) -> Sequence[StepCounts]:
    if isinstance(counts, SavedCounts):
        return counts.parts
    transitions = counts.transitions
    # Logs that are already counted have no episodes to keep apart.
    is_divisible = len(transitions.source) > 1 and not transitions.has_counts
    if not is_divisible:
        return [StepCounts.of(transitions)]
    group_count = min(GROUPS, transitions.episodes // _EPISODES_A_GROUP)
    if group_count < FEWEST_UNITS or transitions.is_aggregated:
        group_count = 0
    return [StepCounts.of(half, group_count // 2) for half in counts.halves(0)]
