"""What a question adds up, and the totals that it could come to."""

import math
from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.specs.reward_tables import SeparableReward, paid_on_ending
from mcesid.tabular.evaluation.counts import RewardEstimate
from mcesid.tabular.model_data import DiscreteData


@dataclass(frozen=True)
class Objective:
    """What is added up, whichever policy runs."""

    reward: RewardEstimate
    steps: int
    discount: float
    initial: Floats | None  # None for the starts that the logs show
    is_endless: bool = False  # and then `steps` is 1

    def possible_range(self, data: DiscreteData) -> Floats:
        """The least and the greatest total of an episode."""
        if self.reward.on_stopping is not None:
            return np.array([0.0, 1.0])
        return np.array([-_most_total(data, self, -1), _most_total(data, self, 1)])


def _most_total(data: DiscreteData, objective: Objective, sign: int) -> float:
    """A bound on what one episode can pay, times `sign`. It is infinite where it is not known."""
    tables = [table for table in objective.reward.tables if isinstance(table, SeparableReward)]
    is_known = len(tables) == len(objective.reward.tables) and not objective.reward.is_noisy
    if not is_known or not objective.steps or data.terminal.all():
        return math.inf
    of_going_on, of_ending = np.transpose([_most_of_step(data, table, sign) for table in tables])
    if objective.is_endless:
        steps = 1 / (1 - objective.discount) if objective.discount < 1 else math.inf
        return float((steps * of_going_on[0] if of_going_on[0] > 0 else 0) + max(of_ending[0], 0))
    weights = objective.discount ** np.arange(objective.steps)
    running = np.cumsum(of_going_on * weights)
    most = running[-1]
    if np.isfinite(of_ending).all():
        most = max(most, (running + (of_ending - of_going_on) * weights).max())
    may_take_no_step = data.terminal.any() or data.endings.at_start is not None
    return float(max(most, 0.0) if may_take_no_step else most)


def _most_of_step(data: DiscreteData, table: SeparableReward, sign: int) -> tuple[float, float]:
    """The most that a step pays if the episode goes on, and if it ends."""
    survival = data.endings.survival
    for_row = (sign * table.for_row[~data.terminal]).max()
    on_arrival = sign * table.on_arrival
    going_on = for_row + on_arrival[(survival > 0).any(axis=0)].max(initial=on_arrival.min())
    ending = for_row + on_arrival[(survival < 1).any(axis=0)].max(initial=-math.inf)
    if data.endings.action_outcomes:
        amounts = paid_on_ending(table, np.flatnonzero(data.is_live_row), len(data.actions))
        ending = max(ending, (sign * amounts).max())
    return going_on, ending
