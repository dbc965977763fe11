"""What a discrete model alone expects of one policy."""

from collections.abc import Iterator, Sequence

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.base.kernels import core, make_team
from mcesid.base.progress import ProgressCallback
from mcesid.evaluation.estimates import NO_STEPS
from mcesid.spaces.labels import Label
from mcesid.specs.reward_tables import PairwiseReward, RewardTable
from mcesid.tabular.dynamics.protocol import Rollout, follow
from mcesid.tabular.evaluation.counts import RewardEstimate
from mcesid.tabular.evaluation.posterior import PosteriorMean
from mcesid.tabular.evaluation.value_passes import StationaryChain, ValuePasses
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.rewards import expected_step_reward


class ForwardPass:
    """What the model alone expects of one policy, by carrying every state's probability forward.

    Attributes:
        visits: [S, A]: the expected steps of an episode.
        running: [steps + 1]: the expected total so far.
        stopped: [S]: the probability of ending on arriving at each state.
    """

    def __init__(
        self,
        data: DiscreteData,
        rollout: Rollout,
        rewards: Sequence[RewardTable],
        discount: float,
        team: "core.Team",
        on_progress: ProgressCallback = lambda _: None,
    ) -> None:
        self.data = data
        self.rollout = rollout
        self.steps = rollout.steps
        self._threads = team.threads
        self.visits = np.zeros((len(data.states), len(data.actions)))
        self._over_at_once = data.over_at_once(rollout.initial)
        self.stopped = rollout.initial * data.terminal + self._over_at_once
        paid = np.zeros(self.steps + 1)
        alive = rollout.initial * ~data.terminal
        is_pairwise = any(isinstance(reward, PairwiseReward) for reward in rewards)
        flows = follow(data.dynamics, rollout, team, is_pairwise and not data.dynamics.is_markov)
        step_reward = None
        for step, (mass, flow) in enumerate(flows):
            on_progress("forecasting")
            if step < len(rewards):
                step_reward = expected_step_reward(data, rewards[step], team)
            if step_reward is not None:
                paid[step + 1] = discount**step * step_reward(step, mass, flow)
            self.visits += mass
            self.stopped += flow.arrivals - flow.alive
            alive = flow.alive
        self.running = paid.cumsum()
        self.value = float(self.running[-1])
        self.unfinished = min(float(alive.sum()), 1.0)

    def endings(self) -> dict[Label, float]:
        return self.data.endings.by_outcome(self.data, self.visits, self.stopped.clip(min=0))

    def occupancies(self) -> Iterator[Floats]:
        """[S] at each step. An episode that has ended stays where it ended."""
        yield self.rollout.initial + self._over_at_once
        ended = self.rollout.initial * self.data.terminal + self._over_at_once
        for mass, flow in follow(self.data.dynamics, self.rollout, make_team(self._threads)):
            ended = ended + (mass - flow.mass).sum(axis=1)
            yield ended + flow.arrivals
            ended = ended + (flow.arrivals - flow.alive)


class EndlessPass:
    """The same over an infinite horizon, in which `visits` are discounted."""

    steps = 0

    def __init__(
        self,
        data: DiscreteData,
        policy: Floats,
        initial: Floats,
        reward: RewardEstimate,
        discount: float,
        team: "core.Team",
    ) -> None:
        self.data = data
        law = PosteriorMean(data, None, 0.0, team)
        visits = ValuePasses(law, 1, discount, is_endless=True).masses(policy, initial)[1]
        self.visits = visits.reshape(policy[0].shape)
        self.value = float(law.expected_rewards(reward, visits > 0).sum(axis=0) @ visits)
        self._ending_visits = np.zeros_like(self.visits)
        self.stopped = initial * data.terminal + data.over_at_once(initial)
        if data.endings.action_outcomes or (data.endings.survival < 1).any():
            chain = StationaryChain(law, policy, 1.0)
            occupancy = self.visits.sum(axis=1) if discount == 1 else chain.occupancy(initial)
            self._ending_visits = occupancy[:, None] * policy[0]
            arrived = law.chain.arrivals(self._ending_visits.ravel())
            self.stopped += (arrived - chain.pushed(occupancy)).clip(min=0)
        self.unfinished = 0.0 if discount == 1 else max(1 - sum(self.endings().values()), 0.0)

    def endings(self) -> dict[Label, float]:
        return self.data.endings.by_outcome(self.data, self._ending_visits, self.stopped)

    def occupancies(self) -> Iterator[Floats]:
        raise InputError(NO_STEPS)
