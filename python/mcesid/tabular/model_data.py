"""Everything that a discrete model knows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import LONGEST_HORIZON, whole_number
from mcesid.base.errors import InputError, warn
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.optimise.report import Report
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Spaces
from mcesid.specs.policies import as_policy
from mcesid.specs.rewards import SeparableReward
from mcesid.specs.starts import as_start
from mcesid.tabular.dynamics.protocol import Dynamics, Rollout
from mcesid.tabular.endings import ActionEndings, with_outcomes
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.record import Record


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
    is_logger_given: bool
    target: Floats | None = None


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

    def aligned(self, record: Record) -> Record:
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

    def rollout(
        self, policy: Any, horizon: int | None, initial: Any, default_steps: int
    ) -> Rollout:
        if isinstance(policy, str) and policy == "logged":
            if self.logged is None:
                raise InputError(
                    "This model was not fitted to logs, so it has no logged policy. Give one."
                )
            policy = self.logged.policy
        steps = (
            (self.dynamics.horizon or default_steps)
            if horizon is None
            else whole_number(horizon, "horizon", 0, LONGEST_HORIZON)
        )
        self.require_within_horizon(steps, "The run")
        start = self.initial if initial is None else as_start(self, initial)
        return Rollout(
            self,
            as_policy(self, policy, "policy", max(steps, 1)),
            start,
            self.survival,
            steps,
            self.endings,
        )
