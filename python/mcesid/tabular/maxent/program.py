"""The maximum causal entropy program, apart from its constraints' means and slack."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, ratio
from mcesid.spaces.space import Spaces
from mcesid.specs.policies import HistoryPolicy
from mcesid.tabular.dynamics.histories import SequenceStatistic
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.policy_tables import PolicyTable, markov

_SAME_PROBABILITY = 1e-12
# Where the target is this much less likely than a logger, the recursion's temperature stops
# falling. Solvers work down the list; the last value defines the dual.
TEMPERATURE_FLOORS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)


@dataclass(frozen=True, eq=False)
class Behaviour:
    """A policy, and where its episodes begin."""

    policy: PolicyTable
    initial: Floats

    def matches(self, other: "Behaviour") -> bool:
        if isinstance(self.policy, HistoryPolicy) or isinstance(other.policy, HistoryPolicy):
            same_policy = self.policy is other.policy
        else:
            same_policy = np.allclose(self.policy, other.policy, _SAME_PROBABILITY, 0)
        return same_policy and np.allclose(self.initial, other.initial, _SAME_PROBABILITY, 0)

    def with_endings(self, survival: Floats) -> tuple[Floats, Floats]:
        """A policy whose rows sum to the chance of going on, and initial weights to suit.

        The weights undo that chance at the first step, which no arrival precedes.
        """
        return markov(self.policy) * survival[:, None], ratio(self.initial, survival)


def distinct_behaviours(
    target: Behaviour, loggers: list[Behaviour]
) -> tuple[list[Behaviour], list[int]]:
    """The different ones, the target first, and each logger's place among them."""
    distinct, places = [target], []
    for logger in loggers:
        if not any(map(logger.matches, distinct)):
            distinct.append(logger)
        places.append(list(map(logger.matches, distinct)).index(True))
    return distinct, places


@dataclass(frozen=True)
class EntropyProgram:
    spaces: Spaces
    features: FeatureMap
    horizon: int
    behaviours: list[Behaviour]  # all different, the target first
    places: list[int]  # of each constraint's behaviour
    survival: Floats  # [S]: the chance of going on after an arrival
    statistic: SequenceStatistic | None  # in place of the features

    @property
    def target(self) -> Behaviour:
        return self.behaviours[0]

    @property
    def has_history_policy(self) -> bool:
        return any(isinstance(own.policy, HistoryPolicy) for own in self.behaviours)

    def alone(self, constraint: int) -> "EntropyProgram":
        """One constraint under its own policy, which is feasible if the whole program is."""
        return replace(self, behaviours=[self.behaviours[self.places[constraint]]], places=[0])

    @cached_property
    def least_entropy(self) -> float:
        """No system has less. Entropy relative to a base can be negative."""
        base = self.features.base
        if base is None:
            return 0.0
        # A transition's log q is a sum of at most five slots.
        slots = 5 if self.features.layout.name == "structured" else 1
        return self.horizon * slots * min(float(base.min()), 0.0)
