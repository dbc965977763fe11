"""A question as a user states it, before any family reads it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.specs.descriptions import picklable

FORECAST_STEPS = 120
SIMULATION_STEPS = 50


@dataclass(frozen=True)
class Scenario:
    """What every policy of a question shares. None is the family's default."""

    horizon: int | None = None
    default_horizon: int = FORECAST_STEPS  # unless the model or a given series has one
    initial: Any = None
    given: Any = None
    reference: Any = None
    disturbance: Any = None
    limits: Any = None
    until: Any = None
    is_endless: bool = False  # and then there is no horizon

    def default_for(self, longest_episode: int | None, final_step: int | None) -> int:
        """The horizon stays within the logs, and reaches any final outcome."""
        if final_step is not None:
            return final_step + 1
        return min(longest_episode or self.default_horizon, self.default_horizon)


@dataclass(frozen=True)
class Question:
    """Some policies to run in one scenario, and what is wanted of them."""

    policies: Mapping[str, Any]  # by the name that messages use
    scenario: Scenario
    otherwise: Any = None
    reward: Any = None
    observation_cost: Any = None
    action_cost: Any = None
    discount: float = 1.0
    # [contrasts, policies]: the weighted sums of the policies' values that need intervals.
    contrasts: Floats = field(default_factory=lambda: np.ones((1, 1)))
    episodes: int | None = None
    bootstrap: int = 0
    client: Any = None
    seed: int = 0
    threads: int | None = None
    progress: bool | None = None

    @property
    def subjects(self) -> list[str]:
        """What a warning calls each policy's forecast."""
        return ["The forecast" if name == "policy" else f"The {name}" for name in self.policies]

    def for_the_record(self) -> "Question":
        """It can be described and pickled, but not asked again."""
        return replace(
            self,
            policies={name: picklable(policy) for name, policy in self.policies.items()},
            scenario=replace(self.scenario, until=picklable(self.scenario.until)),
            otherwise=picklable(self.otherwise),
            reward=picklable(self.reward),
            client=None,
        )


@dataclass(frozen=True)
class PlanQuestion:
    reward: Any
    horizon: int | None
    discount: float
    minimise: bool
    allowed: Any
    budget: Any
    initial: Any
    caution: float
    seed: int
    threads: int | None
