"""Everything that a discrete model knows, in the form that is saved."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np

from mcesid.base.arrays import Bools, Floats
from mcesid.base.checks import LONGEST_HORIZON, whole_number
from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.base.storage import Fields, saved
from mcesid.optimise.report import Report
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Space
from mcesid.specs.policies import Domain
from mcesid.specs.rewards import SeparableReward
from mcesid.tabular.dynamics.protocol import Dynamics, Rollout
from mcesid.tabular.dynamics.tree import TreeDynamics
from mcesid.tabular.features.feature_map import FeatureMap


@saved("logged")
@dataclass(frozen=True, eq=False)
class Logged(Fields):
    """What is kept of the logs that a model was fitted to."""

    episodes: int
    visits: Floats  # [S, A]
    policy: Floats  # [S, A]
    policies: dict[Label, Floats] = field(default_factory=dict)
    reward: SeparableReward | None = None
    reading: dict[str, Any] | None = None


@saved("recipe")
@dataclass(frozen=True, eq=False)
class Recipe(Fields):
    """What `fit` settled on, so that the same model can be fitted to resampled logs."""

    features: FeatureMap
    penalties: Floats  # one a block
    lookahead: int
    is_logger_given: bool
    target: Floats | None = None


@saved("guarantee")
@dataclass(frozen=True, eq=False)
class Guarantee(Fields):
    """What a maximum causal entropy program adds. Figures are bits an episode."""

    features: FeatureMap | Floats  # or a sequence statistic for each history of a tree
    entropy: float
    certificate: float | None
    guessing: float  # the certificate of θ = 0

    def expected(self, dynamics: Dynamics, rollout: Rollout, team: "core.Team") -> Floats:
        if isinstance(self.features, FeatureMap):
            counts = sum(np.asarray(flow.counts) for flow in dynamics.flows(rollout, team, True))
            return self.features.pull_back(np.asarray(counts), team)
        return cast(TreeDynamics, dynamics).reach(rollout) @ self.features


@saved("discrete model")
@dataclass(frozen=True, eq=False)
class Parts(Fields):
    states: Space
    actions: Space
    dynamics: Dynamics
    initial: Floats
    terminal: Bools
    survival: Floats  # [actions or 1, S]
    theta: Floats
    report: Report
    logged: Logged | None = None
    guarantee: Guarantee | None = None
    recipe: Recipe | None = None

    @cached_property
    def domain(self) -> Domain:
        return Domain(self.states, self.actions, self.terminal)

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
        start = self.initial if initial is None else self.domain.initial(initial)
        return Rollout(
            self.domain,
            self.domain.policy(policy, "policy", max(steps, 1)),
            start,
            self.survival,
            steps,
        )
