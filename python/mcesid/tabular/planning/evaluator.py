"""What a candidate policy earns and uses on the model that a plan is made on."""

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats
from mcesid.base.kernels import make_team
from mcesid.tabular.evaluation.counts import TransitionCounts
from mcesid.tabular.evaluation.forward_pass import ForwardPass
from mcesid.tabular.evaluation.posterior import PosteriorMean
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.planning.plan import one_hot_choices
from mcesid.tabular.planning.planner import PlanProblem


class PolicyEvaluator:
    """What policies do on one model, with any logs' counts. It flatters one that was made on it.

    A policy is an action [steps or 1, S], or else probabilities [1, S, A].
    """

    def __init__(
        self,
        problem: PlanProblem,
        data: DiscreteData,
        counts: TransitionCounts | None,
        prior: float,
    ) -> None:
        self._problem = problem
        self._data = data
        self._counts = counts
        self._team = make_team(problem.threads)
        self._initial = problem.start(data, counts)
        self._law = PosteriorMean(data, counts, prior, self._team)

    def _for_each_step(self, policy: AnyArray) -> AnyArray:
        shape = self._problem.steps, len(self._data.states)
        return np.broadcast_to(policy, shape) if policy.ndim == 2 else policy

    def _forward_pass(self, policy: AnyArray) -> ForwardPass:
        """For a model that varies with time."""
        data, problem = self._data, self._problem
        if policy.ndim == 2:
            policy = one_hot_choices(policy, len(data.actions))
        rollout = data.rollout(policy * ~data.terminal[:, None], self._initial, problem.steps)
        tables = problem.reward(data, self._counts).tables
        return ForwardPass(data, rollout, tables, problem.discount, self._team)

    def _masses(self, policy: AnyArray, discount: float) -> tuple[Floats, Floats]:
        """[steps, S], and their sums [rows]."""
        policy, steps = self._for_each_step(policy), self._problem.steps
        return self._law.chain.masses(policy, steps, discount, self._initial)

    def _rewards(self, is_needed: Bools) -> Floats:
        reward = self._problem.reward(self._data, self._counts)
        return self._law.expected_rewards(reward, is_needed)

    def visits(self, policy: AnyArray, discount: float) -> Floats:
        """[S, A]."""
        return self._masses(policy, discount)[1].reshape(len(self._data.states), -1)

    def action_counts(self, policy: AnyArray) -> Floats:
        is_stationary = self._data.dynamics.horizon is None
        visits = self.visits(policy, 1.0) if is_stationary else self._forward_pass(policy).visits
        return np.asarray(visits.sum(axis=0))

    def value(self, policy: AnyArray) -> float:
        problem = self._problem
        if self._data.dynamics.horizon is not None:
            return self._forward_pass(policy).value
        visits = self.visits(policy, problem.discount).ravel()
        rewards = self._rewards(visits > 0)
        if len(rewards) == 1:
            return float(visits @ rewards[0])
        policy = self._for_each_step(policy)
        values, _ = self._law.chain.values(
            policy, problem.steps, problem.discount, rewards, None, None
        )
        return float(self._initial @ values[0])

    def priced_value(self, policy: AnyArray, action_prices: Floats) -> float:
        """With the sign that makes more better, and less the price of each use of an action."""
        spent = action_prices @ self.action_counts(policy) if action_prices.any() else 0.0
        return float(self._problem.sign * self.value(policy) - spent)

    def policy_gradient(
        self, policy: AnyArray, action_prices: Floats, is_needed: Bools, elsewhere: Floats
    ) -> Floats:
        """[S, A]: the priced value's slope in each action's probability, at all steps alike.

        As much weight as the policy's own visits have is spread over the states by `elsewhere`.
        """
        problem, states = self._problem, len(self._data.states)

        def slopes(paid: Floats, discount: float) -> Floats:
            masses = self._masses(policy, discount)[0]
            masses[0] += masses.sum() * elsewhere
            by_step = self._for_each_step(policy)
            return self._law.chain.values(by_step, problem.steps, discount, paid, masses, None)[1]

        gradient = problem.sign * slopes(self._rewards(is_needed.ravel()), problem.discount)
        if action_prices.any():
            gradient -= slopes(np.tile(action_prices, (1, states)), 1.0)
        return gradient.reshape(states, -1)
