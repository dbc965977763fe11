"""Everything that a discrete model knows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, ratio
from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.logs.segments import Clock
from mcesid.logs.transitions import Transitions
from mcesid.optimise.report import Report
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Spaces
from mcesid.specs.final_outcomes import require_final_step
from mcesid.specs.grid import Grid
from mcesid.specs.policies import HistoryPolicy, Policy
from mcesid.specs.question import Scenario
from mcesid.specs.reward_tables import SeparableReward
from mcesid.specs.starts import UNKNOWN_START, as_start
from mcesid.specs.terminal import declared_terminal
from mcesid.tabular.dynamics.protocol import Dynamics, Rollout
from mcesid.tabular.endings import EndingModel, with_outcomes
from mcesid.tabular.features.affinity import Similarity
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.policy_tables import PolicyTable, TargetPolicy, tabulate_policy


@dataclass(frozen=True, eq=False)
class LogSummary(Fields):
    """What a fit learnt of its logs, apart from the dynamics."""

    episodes: int
    visits: Floats  # [S, A]
    policy: Floats  # [S, A]
    policies: dict[Label, Floats] = field(default_factory=dict)
    reward: SeparableReward | None = None
    reading: dict[str, Any] | None = None
    is_start_known: bool = True
    clock: Clock | None = None
    longest_episode: int | None = None  # in steps
    final_step: int | None = None  # that pays the reward, if it is a final outcome
    is_pooled: bool = False  # whether the model also learnt from other groups' logs
    shared_reward: SeparableReward | None = None  # of all those, which is this one's prior


@dataclass(frozen=True, eq=False)
class FitSettings(Fields):
    """What `fit` settled on, so that the same model can be fitted to resampled logs."""

    features: FeatureMap
    penalties: Floats  # one a block
    lookahead: int
    is_logging_policy_given: bool
    target: Floats | None = None
    similarity: Similarity | None = None
    class_penalties: Floats | None = None


@dataclass(frozen=True, eq=False)
class Guarantee(Fields):
    """What a maximum causal entropy program adds. Figures are bits an episode."""

    features: FeatureMap | Floats  # or a sequence statistic for each history of a tree
    entropy: float
    certificate: float | None
    guessing: float  # the certificate of θ = 0

    def expected(self, dynamics: Dynamics, rollout: Rollout, team: "core.Team") -> Floats:
        rollout = rollout.of_moves()
        if isinstance(self.features, FeatureMap):
            counts = sum(np.asarray(flow.counts) for flow in dynamics.flows(rollout, team, True))
            return self.features.pull_back(np.asarray(counts), team)
        return dynamics.reach(rollout) @ self.features


@dataclass(frozen=True, eq=False, kw_only=True)
class DiscreteData(Spaces):
    dynamics: Dynamics
    initial: Floats
    endings: EndingModel
    theta: Floats
    report: Report
    logged: LogSummary | None = None
    guarantee: Guarantee | None = None
    settings: FitSettings | None = None

    @property
    def reading(self) -> dict[str, Any] | None:
        return None if self.logged is None else self.logged.reading

    @property
    def practice(self) -> Floats | None:
        return None if self.logged is None else self.logged.policy

    @property
    def learnt_reward(self) -> SeparableReward | None:
        return None if self.logged is None else self.logged.reward

    @property
    def final_step(self) -> int | None:
        return None if self.logged is None else self.logged.final_step

    def learnt_rewards(self, reward: SeparableReward, steps: int | None) -> list[SeparableReward]:
        """A reward that was learnt from logs like the model's, for each step or for all."""
        final_step = self.final_step
        require_final_step(final_step, steps)
        if final_step is None or steps is None:
            return [reward]
        if (self.endings.survival < 1).any():
            raise InputError(
                "The logs' reward is paid on reaching a last observation, and also when time runs "
                'out. Fit with family="factored" (--family), or state a reward of your own.'
            )
        nothing = SeparableReward(np.zeros_like(reward.for_row), np.zeros_like(reward.on_arrival))
        on_ending_only = replace(nothing, on_ending=reward.on_ending)
        return [on_ending_only] * final_step + [reward] + [nothing] * (steps - final_step - 1)

    @property
    def is_logged_action(self) -> Bools:
        """All count as logged in a model that was not fitted to logs."""
        if self.logged is None:
            return np.ones(len(self.actions), dtype=bool)
        return np.asarray(self.logged.visits.any(axis=0))

    @property
    def is_live_row(self) -> Bools:
        """A state at which only a question stops keeps its law, which no policy then uses."""
        stops = False if self.endings.stops is None else self.endings.stops
        return np.repeat(~self.terminal | stops, len(self.actions))

    def stopped_at(self, until: Any) -> "DiscreteData":
        """With those states terminal too."""
        stops = declared_terminal(self.states, until, "until") & ~self.terminal
        endings = replace(self.endings, survival=self.endings.survival * ~stops, stops=stops)
        return replace(self, terminal=self.terminal | stops, endings=endings)

    @cached_property
    def grid(self) -> Grid:
        # Users' functions keep the grid, and need not keep the whole model with it.
        spaces = Spaces(self.states, self.actions, self.terminal, self.outcomes)
        has_outcome = self.outcomes is not None or self.endings.action_outcomes > 0
        return Grid.of(spaces, None if self.logged is None else self.logged.clock, has_outcome)

    def require_within_horizon(self, steps: int, what: str) -> None:
        horizon = self.dynamics.horizon
        if horizon is not None and steps > horizon:
            raise InputError(
                f"{what} takes {steps:,} steps, past this model's horizon of {horizon:,}. Solve "
                "the problem with a longer horizon, or use mcesid.fit for a stationary model."
            )

    def aligned(self, transitions: Transitions) -> Transitions:
        """Logs in this model's spaces, checked against what it allows."""
        if transitions.elapsed is not None and self.dynamics.horizon is not None:
            raise InputError(
                "Uneven visits need a stationary model, and this one varies with time. Use one "
                "from mcesid.fit, or give logs with a row for every step."
            )
        transitions = transitions.in_spaces(self.states, self.actions).stopped_at(self.terminal)
        if self.endings.action_outcomes:
            transitions = with_outcomes(transitions, self.outcomes)
        else:
            transitions = transitions.moves()
        transitions.require_transitions()
        self.require_within_horizon(int(transitions.lengths.max()), "The longest episode")
        if transitions.elapsed is None:
            transitions.require_within(self.dynamics.layout.support)
        return transitions

    def steps(self, scenario: Scenario) -> int:
        if scenario.is_endless:
            if self.dynamics.horizon is not None or not self.dynamics.is_markov:
                raise InputError("An infinite horizon needs a stationary model. Give a finite one.")
            return 1  # which stands for all
        steps = scenario.horizon
        longest = None if self.logged is None else self.logged.longest_episode
        if steps is None:
            steps = self.dynamics.horizon or scenario.default_for(longest, self.final_step)
        self.require_within_horizon(steps, "The run")
        return steps

    def start(self, initial: Any) -> Floats:
        """[S]. By default it leaves out the episodes that are over before their first step."""
        if initial is not None:
            return as_start(self, initial)
        if self.logged is not None and not self.logged.is_start_known:
            raise InputError(UNKNOWN_START)
        return self.live_part(self.initial)

    def live_part(self, initial: Floats) -> Floats:
        at_start = self.endings.at_start
        return initial if at_start is None else initial * (1 - at_start)

    def over_at_once(self, start: Floats) -> Floats:
        """[S]: where the episodes that a start leaves out began and ended."""
        ended = self.initial - self.live_part(self.initial)
        return ratio(ended, ended.sum()) * max(1 - start.sum(), 0.0)

    def draw_starts(
        self, start: Floats, episodes: int, rng: np.random.Generator
    ) -> tuple[Ints, Bools]:
        """First states, and whether each episode is over before its first step."""
        probabilities = np.append(start, self.over_at_once(start))
        is_over, states = np.divmod(
            rng.choice(len(probabilities), episodes, p=probabilities), len(start)
        )
        return states, (is_over > 0) | self.terminal[states]

    def target_policy(
        self, policy: Any, otherwise: Any, steps: int | None, name: str = "policy"
    ) -> TargetPolicy:
        """From any form that users give, apart from a `HistoryPolicy`."""
        if isinstance(policy, TargetPolicy):
            return policy.first(steps or 1)
        if steps is not None:
            steps = max(steps, 1)
        return tabulate_policy(
            self.grid, Policy.of(self.grid, policy, otherwise, name, steps), steps
        )

    def policy_table(
        self, policy: Any, otherwise: Any, steps: int | None, name: str = "policy"
    ) -> PolicyTable:
        """With the fit's own estimate of current practice."""
        if isinstance(policy, HistoryPolicy):
            return policy
        return self.target_policy(policy, otherwise, steps, name).under(self.practice)

    def rollout(self, policy: PolicyTable, initial: Floats, steps: int) -> Rollout:
        going_on = self.endings.going_on if self.endings.action_outcomes else None
        return Rollout(self, policy, initial, self.endings.survival, steps, going_on)
