"""The reward that the logs show, with the uncertainty that they leave in it.

It is regressed on the state left or on the state reached, but not on both. The two are often nearly
collinear in the logs, and a model's transitions would then be paid amounts that none ever earned.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, ratio, totals
from mcesid.base.kernels import core
from mcesid.logs.segments import ENDED
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Spaces
from mcesid.specs.reward_tables import SeparableReward, paid_for
from mcesid.tabular.endings import ending_codes
from mcesid.tabular.reward_regression import (
    EXACT,
    AmountRegression,
    Amounts,
    arrival_classes,
)

# The state reached stands in for the state left only if it leaves this share as much unexplained.
_SHARE_LEFT_BY_ARRIVAL = 0.25


def _shared_scatter(transitions: Transitions, repeats: Floats, is_ending: Bools) -> Floats:
    """Counted logs keep only its totals, so those are shared by degrees of freedom."""
    total, of_endings = transitions.reward_scatter, transitions.ending_scatter
    if of_endings is None:
        return total * ratio(repeats, repeats.sum())
    parts = np.array([max(total - of_endings, 0.0), of_endings])
    return repeats * ratio(parts, totals(is_ending, repeats, 2))[is_ending.astype(np.int64)]


@dataclass(frozen=True)
class LoggedRewards:
    """The steps whose reward is known."""

    segment: Ints
    row: Ints
    next: Ints  # -1 where there is no next state, or it was not logged
    ending: Ints  # 0 if the episode went on, and else one more than its outcome
    reward: Floats
    count: Floats
    scatter: Floats  # the squared deviations that were averaged away, if the steps were counted

    @classmethod
    def of(cls, transitions: Transitions) -> "LoggedRewards | None":
        """Every step, and then what each segment's last observation went on to do and earn."""
        if (
            transitions.reward is None
            or transitions.last_action is None
            or transitions.last_reward is None
        ):
            return None
        last_rows = transitions.last_state * len(transitions.actions) + transitions.last_action
        reward = np.append(transitions.reward, transitions.last_reward)
        count = np.append(transitions.count, transitions.weight)
        is_known = ~np.isnan(reward) & (count > 0)
        ending = np.append(ending_codes(transitions), np.zeros_like(last_rows))
        steps = cls(
            segment=np.append(transitions.segment, np.arange(len(last_rows))),
            row=np.append(transitions.row, last_rows),
            next=np.append(transitions.next, np.full_like(last_rows, -1)),
            ending=ending,
            reward=reward,
            count=count,
            scatter=_shared_scatter(transitions, (count - 1).clip(min=0) * is_known, ending > 0),
        )
        return steps.where(is_known) if is_known.any() else None

    def beyond(self, reward: SeparableReward) -> "LoggedRewards":
        """The same steps, with what each paid beyond that reward."""
        rows = reward.for_row.size
        is_move = self.next >= 0
        on_arrival = reward.on_arrival[self.next]
        # Where the next state is unknown, the row's other steps stand in for what it paid.
        moves = self.count * is_move
        row_moves = totals(self.row, moves, rows)
        usual = ratio(totals(self.row, moves * on_arrival, rows), row_moves)
        amounts = reward.for_row.ravel()[self.row] + np.where(is_move, on_arrival, usual[self.row])
        if reward.on_arrival.any():
            # With no such steps, any amount could be that of an unseen arrival.
            amounts = np.where(row_moves[self.row] > 0, amounts, self.reward)
        ended = np.flatnonzero(self.ending > 0)
        if len(ended):
            actions = reward.for_row.shape[1]
            amounts[ended] = paid_for(reward, self.row[ended], self.ending[ended] - 1, actions)
        return replace(self, reward=self.reward - amounts)

    def where(self, is_kept: Bools) -> "LoggedRewards":
        return LoggedRewards(**{name: column[is_kept] for name, column in vars(self).items()})

    @property
    def amounts(self) -> Amounts:
        return Amounts(self.reward, self.count, float(self.scatter.sum()))


class PaidSteps(NamedTuple):
    """The discounted steps of an episode that pay the reward, or a contrast of those."""

    moves: Floats  # [rows]: those whose action does not end the episode
    arrivals: Floats  # [S]: where those lead
    endings: Floats  # [rows, outcomes]


def _excess_deviations(regression: AmountRegression, rows: Ints, counts: Floats) -> Floats:
    """Beyond a logged step's, since a charge on every step would be a reason to end early."""
    deviations = regression.deviations()
    usual = np.average(deviations.ravel()[rows], weights=counts)
    return np.asarray(deviations - usual).clip(min=0)


def _is_paid_on_arrival(steps: LoggedRewards, terminal: Bools, actions: int) -> bool:
    moves = steps.where(steps.next >= 0)
    states = len(terminal)
    if not len(moves.row):
        return False
    amounts = moves.amounts
    ends = np.where(terminal[moves.next], moves.next, states)
    on_leaving = amounts.variance_within(moves.row * (states + 1) + ends)
    if on_leaving is None or on_leaving <= EXACT * np.abs(moves.reward).max() ** 2:
        return False
    on_arrival = amounts.variance_within(moves.next * actions + moves.row % actions)
    on_both = amounts.variance_within(moves.row * states + moves.next) or 0.0
    if on_arrival is None or on_both >= on_leaving:
        return False
    return on_arrival - on_both < _SHARE_LEFT_BY_ARRIVAL * (on_leaving - on_both)


class _MoveReward:
    """Of the steps that no action ended. A terminal state may always pay on arrival.

    Where the state reached explains the amounts, each row's own mean still corrects them.
    """

    def __init__(self, logged: LoggedRewards, spaces: Spaces, team: "core.Team") -> None:
        states = spaces.states
        actions = len(spaces.actions)
        self.is_used = logged.ending == 0
        is_on_arrival = _is_paid_on_arrival(logged.where(self.is_used), spaces.terminal, actions)
        if is_on_arrival:
            self.is_used &= logged.next >= 0
        self._steps = steps = logged.where(self.is_used)

        arrivals = totals(steps.next + 1, steps.count, len(states) + 1)[1:]
        # Each state's class of arrival, or -1. The last is for a next state that was not logged.
        self._classes = np.full(len(states) + 1, -1)
        self._classes[:-1][spaces.terminal] = arrival_classes(arrivals[spaces.terminal])
        by_class = self._classes[steps.next], int(self._classes.max()) + 1
        self._by_arrival: AmountRegression | None = None
        if not is_on_arrival:
            self._by_row = AmountRegression(
                steps.amounts, steps.row, *by_class, states, actions, team
            )
            self.for_row = self._by_row.of_rows
            self.on_arrival = self._of_states(self._by_row.of_arrivals)
        else:
            self._arrival_rows = steps.next * actions + steps.row % actions
            self._by_arrival = by_arrival = AmountRegression(
                steps.amounts,
                self._arrival_rows,
                *by_class,
                states,
                actions,
                team,
                is_by_action=False,
            )
            of_actions = by_arrival.of_rows[0] - by_arrival.of_rows[0, 0]
            self.on_arrival = by_arrival.of_rows[:, 0] + self._of_states(by_arrival.of_arrivals)
            fitted = self.on_arrival[steps.next] + of_actions[steps.row % actions]
            residuals = replace(steps.amounts, amount=steps.reward - fitted)
            no_class = np.full_like(steps.row, -1), 0
            self._by_row = AmountRegression(
                residuals, steps.row, *no_class, states, actions, team, is_smooth=False
            )
            self.for_row = self._by_row.of_rows + of_actions
        self.is_noisy = (self._by_arrival or self._by_row).is_noisy

    def _of_states(self, of_classes: Floats) -> Floats:
        return np.append(of_classes, 0.0)[self._classes[:-1]]

    def _of_classes(self, of_states: Floats) -> Floats:
        return totals(self._classes[:-1] + 1, of_states, 0)[1:]

    def excess_deviations(self) -> tuple[Floats, Floats]:
        """Of `for_row` and of `on_arrival`."""
        steps = self._steps
        of_rows = _excess_deviations(self._by_row, steps.row, steps.count)
        if self._by_arrival is None:
            return of_rows, np.zeros_like(self.on_arrival)
        of_arrivals = _excess_deviations(self._by_arrival, self._arrival_rows, steps.count)
        return of_rows, of_arrivals.min(axis=1)

    def variance(self, paid: PaidSteps) -> tuple[float, Floats]:
        if self._by_arrival is None:
            return self._by_row.variance(paid.moves, self._of_classes(paid.arrivals))
        variance, influences = self._by_row.variance(paid.moves, np.zeros(0))
        # The state reached and the action add up, so any table with the right margins will do.
        visits = np.zeros_like(self.for_row)
        visits[:, 0] = paid.arrivals
        visits[0] += paid.moves.reshape(visits.shape).sum(axis=0)
        visits[0, 0] -= paid.moves.sum()
        # As far as the rows' own means are trusted, they undo the first regression.
        undone = totals(self._arrival_rows, self._steps.count * influences, visits.size)
        visits -= undone.reshape(visits.shape)
        of_first, first_influences = self._by_arrival.variance(
            visits, self._of_classes(visits.sum(axis=1))
        )
        return variance + of_first, influences + first_influences


class _EndingReward:
    """Steps that end an episode are often paid by other rules, so they are modelled apart."""

    def __init__(self, logged: LoggedRewards, spaces: Spaces, team: "core.Team") -> None:
        self.is_used = logged.ending > 0
        self._steps = steps = logged.where(self.is_used)
        outcomes = len(spaces.outcomes or [ENDED])
        self._classes = arrival_classes(totals(steps.ending - 1, steps.count, outcomes))
        self._regression = regression = AmountRegression(
            steps.amounts,
            steps.row,
            self._classes[steps.ending - 1],
            int(self._classes.max()) + 1,
            spaces.states,
            len(spaces.actions),
            team,
        )
        self.on_ending = regression.of_rows[..., None] + regression.of_arrivals[self._classes]
        self.is_noisy = regression.is_noisy

    def excess_deviations(self) -> Floats:
        return _excess_deviations(self._regression, self._steps.row, self._steps.count)[..., None]

    def variance(self, paid: PaidSteps) -> tuple[float, Floats]:
        of_classes = totals(self._classes, paid.endings.sum(axis=0), 0)
        return self._regression.variance(paid.endings.sum(axis=1), of_classes)


class RewardPosterior:
    """With a prior, what is regressed is how the logs differ from it.

    Attributes:
        mean: The reward.
    """

    def __init__(
        self,
        logged: LoggedRewards,
        spaces: Spaces,
        prior: SeparableReward | None,
        team: "core.Team",
    ) -> None:
        shape = len(spaces.states), len(spaces.actions)
        prior = prior or SeparableReward(np.zeros(shape), np.zeros(shape[0]))
        excess = logged.beyond(prior)
        self._moves = _MoveReward(excess, spaces, team) if (logged.ending == 0).any() else None
        self._endings = _EndingReward(excess, spaces, team) if logged.ending.any() else None
        self._parts = [part for part in (self._moves, self._endings) if part is not None]
        self._logged = logged

        self.mean = prior
        if self._moves is not None:
            for_row, on_arrival = self._moves.for_row, self._moves.on_arrival
            self.mean = SeparableReward(
                prior.for_row + for_row, prior.on_arrival + on_arrival, prior.on_ending
            )
        if self._endings is not None:
            known = prior.on_ending
            if known is None:  # it sees an ending as staying put
                known = (prior.for_row + prior.on_arrival[:, None])[..., None]
            self.mean = replace(self.mean, on_ending=known + self._endings.on_ending)

    @property
    def is_noisy(self) -> bool:
        return any(part.is_noisy for part in self._parts)

    @property
    def is_always_zero(self) -> bool:
        logged = self._logged
        return not (logged.reward.any() or logged.scatter.any() or self.mean.for_row.any())

    @cached_property
    def residuals(self) -> LoggedRewards:
        """What the logged steps paid beyond it."""
        return self._logged.beyond(self.mean)

    def shifted(self, deviations: float) -> SeparableReward:
        """By so many posterior standard deviations, beyond those of a logged step."""
        for_row, on_arrival = self.mean.for_row, self.mean.on_arrival
        on_ending = self.mean.on_ending
        if self._moves is not None:
            of_rows, of_arrivals = self._moves.excess_deviations()
            for_row = for_row + deviations * of_rows
            on_arrival = on_arrival + deviations * of_arrivals
        if self._endings is not None and on_ending is not None:
            on_ending = on_ending + deviations * self._endings.excess_deviations()
        return SeparableReward(for_row, on_arrival, on_ending)

    def variance(self, paid: PaidSteps) -> tuple[float, Floats]:
        """Of the total, and its derivative in what each logged step paid."""
        variance = 0.0
        influences = np.zeros(len(self._logged.row))
        for part in self._parts:
            of_part, influences[part.is_used] = part.variance(paid)
            variance += of_part
        return variance, influences


def learn_reward(
    transitions: Transitions, spaces: Spaces, prior: SeparableReward | None, team: "core.Team"
) -> SeparableReward | None:
    logged = LoggedRewards.of(transitions)
    return None if logged is None else RewardPosterior(logged, spaces, prior, team).mean
