"""Cautious fitted Q iteration on transitions that the model simulates.

docs/planning.md has the method.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import require_memory
from mcesid.base.kernels import core
from mcesid.evaluation.plan import require_moderate
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import Input
from mcesid.factored.planning.basis import ValueBasis
from mcesid.factored.planning.permissions import with_each_action
from mcesid.factored.planning.policy import ValuePolicy
from mcesid.factored.planning.support import ActionSupport
from mcesid.factored.planning.trials import Trials
from mcesid.factored.simulation import Cohort
from mcesid.specs.rewards import FunctionReward

_STANDARD_ERRORS = 2.0  # that a caution of 1 gives up


def _rewards(trials: Trials, taken: CodedBatch) -> Floats:
    """[1 or steps, transitions], from steps that were taken when a final outcome is paid."""
    reward, steps = trials.reward, trials.population.steps
    amounts, final_step = reward(taken), taken.schema.final_step
    reads_step = isinstance(reward, FunctionReward) and reward.function.reads_step
    if not reads_step and (final_step is None or not trials.is_reward_learnt):
        return amounts[None]
    require_memory(8 * steps * len(taken), "A reward that varies", "Shorten the horizon.")
    if reads_step:
        return np.array([reward(replace(taken, step=step)) for step in range(steps)])
    by_step = np.zeros((steps, len(taken)))
    by_step[:final_step] = amounts * (taken.outcome_codes() > 0)
    by_step[final_step] = amounts
    return by_step


class SimulatedTransitions:
    """Every action once from each state, with common random numbers."""

    def __init__(
        self,
        trials: Trials,
        states: CodedBatch,
        inputs: Sequence[Input],
        paired: Sequence[Input],
        support: ActionSupport,
    ) -> None:
        population, team = trials.population, trials.team
        self._trials = trials
        self._support = support
        states.derive_across_columns(inputs)
        self.basis = basis = ValueBasis.of(inputs, paired, states)
        actions = np.arange(len(states.schema.actions))
        require_memory(
            8 * population.steps * basis.size * len(actions),
            f"A plan of {population.steps:,} steps",
            "Shorten the horizon.",
        )
        trials.on_progress("simulating every action")
        taken = replace(with_each_action(states, actions), step=states.schema.final_step or 0)
        Cohort.at(population, states.episodes, trials.rng, team).take_step(taken)
        reached = population.following(taken)
        reached.derive_across_columns(inputs)
        self._rewards = trials.sign * _rewards(trials, taken)
        require_moderate(float(np.abs(self._rewards).max()))
        goes_on = taken.outcome_codes() == 0
        self._goes_on = goes_on.astype(np.float64)
        self._errors = np.zeros((len(taken), len(actions)))
        going_on = reached if goes_on.all() else reached.take(np.flatnonzero(goes_on))
        self._errors[goes_on] = support.errors(going_on, team)
        self._practice = support.probabilities(states, team)
        self._kernel = core.FittedQ(
            basis.kernel, basis.ridges, basis.cells(states), basis.cells(reached), team
        )

    @property
    def reward_scale(self) -> float:
        return float(self._rewards.std() or np.abs(self._rewards).max() or 1.0)

    def solve(self, prices: Floats, caution: float) -> ValuePolicy:
        """`prices` is [steps, A]."""
        self._trials.on_progress("planning")
        weights, charges = self._kernel.solve(
            self._trials.discount,
            self._rewards,
            self._goes_on,
            self._practice,
            self._errors,
            prices,
            _STANDARD_ERRORS * caution,
            self._trials.team,
        )
        return ValuePolicy(self.basis, self._support, weights, charges)
