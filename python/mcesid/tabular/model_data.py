"""Everything that a discrete model knows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import LONGEST_HORIZON, whole_number
from mcesid.base.errors import InputError, warn
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.logs.transitions import Transitions
from mcesid.optimise.report import Report
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Spaces
from mcesid.specs.reward_tables import Reward, SeparableReward, as_reward
from mcesid.specs.starts import as_start
from mcesid.tabular.dynamics.protocol import Dynamics, Rollout
from mcesid.tabular.endings import ActionEndings, with_outcomes
from mcesid.tabular.features.affinity import Similarity
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.policy_tables import PolicyTable, markov, policy_table


@dataclass(frozen=True, eq=False)
class LogSummary(Fields):
    """What is kept of the logs that a model was fitted to."""

    episodes: int
    visits: Floats  # [S, A]
    policy: Floats  # [S, A]
    policies: dict[Label, Floats] = field(default_factory=dict)
    reward: SeparableReward | None = None
    reading: dict[str, Any] | None = None
    is_start_known: bool = True


@dataclass(frozen=True, eq=False)
class FitSettings(Fields):
    """What `fit` settled on, so that the same model can be fitted to resampled logs."""

    features: FeatureMap
    penalties: Floats  # one a block
    lookahead: int
    is_logging_policy_given: bool
    target: Floats | None = None
    similarity: Similarity | None = None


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
class ModelData(Spaces):
    dynamics: Dynamics
    initial: Floats
    survival: Floats  # [actions or 1, S]
    theta: Floats
    report: Report
    logged: LogSummary | None = None
    guarantee: Guarantee | None = None
    settings: FitSettings | None = None
    endings: ActionEndings | None = None
    outcome_shares: Floats | None = None  # [S, outcomes], of endings on arrival

    @property
    def reading(self) -> dict[str, Any] | None:
        return None if self.logged is None else self.logged.reading

    def require_within_horizon(self, steps: int, what: str) -> None:
        horizon = self.dynamics.horizon
        if horizon is not None and steps > horizon:
            raise InputError(
                f"{what} takes {steps:,} steps, past this model's horizon of {horizon:,}. Solve "
                "the problem with a longer horizon, or use mcesid.fit for a stationary model."
            )

    def aligned(self, record: Transitions) -> Transitions:
        """Logs in this model's spaces, checked against what it allows."""
        record = record.in_spaces(self.states, self.actions).stopped_at(self.terminal)
        record = record.moves() if self.endings is None else with_outcomes(record, self.outcomes)
        record.require_transitions()
        self.require_within_horizon(int(record.lengths.max()), "The longest episode")
        record.require_within(self.dynamics.layout.support)
        return record

    def warn_of_unknown_start(self, initial: Any) -> None:
        if initial is None and self.logged is not None and not self.logged.is_start_known:
            warn(
                "The logs are transitions that do not follow on from one another, so where "
                "episodes start is unknown, and each break was taken for a start. Give initial= "
                "(--initial), or read the logs with their episode and step columns."
            )

    def policy(
        self, policy: Any, steps: int | None, otherwise: Any = None, name: str = "policy"
    ) -> PolicyTable:
        """In any form that users give, "logged" among them."""
        if isinstance(policy, str) and policy == "logged":
            if self.logged is None:
                raise InputError(
                    "This model was not fitted to logs, so it has no logged policy. Give one."
                )
            policy = self.logged.policy
        rest = (
            None if otherwise is None else markov(self.policy(otherwise, steps, name="otherwise"))
        )
        return policy_table(self, policy, name, steps, rest)

    def reward(self, reward: Any) -> Reward | None:
        """In any form that users give. By default it is the logs', if they had one."""
        if reward is None:
            return None if self.logged is None else self.logged.reward
        found = as_reward(reward, self)
        if found.on_ending is not None and (
            self.endings is None or self.outcome_shares is not None
        ):
            raise InputError(
                "A reward by outcome needs logs in which actions end the episodes. Give the reward "
                "of the terminal states instead, or use forecast.endings."
            )
        return found

    def steps(self, horizon: int | None, default: int) -> int:
        steps = (
            (self.dynamics.horizon or default)
            if horizon is None
            else whole_number(horizon, "horizon", 0, LONGEST_HORIZON)
        )
        self.require_within_horizon(steps, "The run")
        return steps

    def rollout(
        self,
        policy: Any,
        horizon: int | None,
        initial: Any,
        default_steps: int,
        otherwise: Any = None,
    ) -> Rollout:
        steps = self.steps(horizon, default_steps)
        start = self.initial if initial is None else as_start(self, initial)
        chosen = self.policy(policy, max(steps, 1), otherwise)
        return Rollout(self, chosen, start, self.survival, steps, self.endings)
