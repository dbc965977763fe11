"""The maximum causal entropy program, apart from its constraints' means and slack."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats, ratio
from mcesid.spaces.space import Spaces
from mcesid.specs.policies import HistoryPolicy
from mcesid.tabular.dynamics.histories import SequenceStatistic
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.features.layouts import StructuredLayout
from mcesid.tabular.policy_tables import PolicyTable, markov

_SAME_PROBABILITY = 1e-12  # a relative tolerance
# Where the target is this much less likely than a logging policy, the recursion's temperature stops
# falling. Solvers work down the list; the last value defines the dual.
TEMPERATURE_FLOORS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)


@dataclass(frozen=True, eq=False)
class Experiment:
    """A way to run the system: a policy, and where its episodes begin."""

    policy: PolicyTable
    initial: Floats

    def matches(self, other: "Experiment") -> bool:
        if isinstance(self.policy, HistoryPolicy) or isinstance(other.policy, HistoryPolicy):
            is_same_policy = self.policy is other.policy
        else:
            is_same_policy = _are_same(self.policy, other.policy)
        return is_same_policy and _are_same(self.initial, other.initial)

    def with_endings(self, survival: Floats) -> tuple[Floats, Floats]:
        """A policy whose rows sum to the probability of going on, and initial weights to suit.

        The weights undo that probability at the first step, which no arrival precedes.
        """
        return markov(self.policy) * survival[:, None], ratio(self.initial, survival)


def _are_same(first: Floats, second: Floats) -> bool:
    return np.allclose(first, second, rtol=_SAME_PROBABILITY, atol=0)


def distinct_experiments(
    target: Experiment, logged: list[Experiment]
) -> tuple[list[Experiment], list[int]]:
    """The different ones, the target first, and the index among them of each logged one."""
    distinct = [target]
    indices = []
    for experiment in logged:
        matches = [experiment.matches(other) for other in distinct]
        if any(matches):
            indices.append(matches.index(True))
        else:
            indices.append(len(distinct))
            distinct.append(experiment)
    return distinct, indices


@dataclass(frozen=True)
class EntropyProgram:
    spaces: Spaces
    features: FeatureMap
    horizon: int
    experiments: list[Experiment]  # all different, the target first
    experiment_indices: list[int]  # of each constraint
    survival: Floats  # [S]: the probability of going on after an arrival
    statistic: SequenceStatistic | None  # in place of the features

    @property
    def target(self) -> Experiment:
        return self.experiments[0]

    @property
    def constraint_experiments(self) -> list[Experiment]:
        return [self.experiments[index] for index in self.experiment_indices]

    @property
    def needs_tree(self) -> bool:
        """Whether the statistic or any policy depends on the whole history."""
        return self.statistic is not None or any(
            isinstance(experiment.policy, HistoryPolicy) for experiment in self.experiments
        )

    def alone(self, constraint: int) -> "EntropyProgram":
        """A constraint with its policy as the target, which is feasible if the whole program is."""
        experiment = self.constraint_experiments[constraint]
        return replace(self, experiments=[experiment], experiment_indices=[0])

    @cached_property
    def least_entropy(self) -> float:
        """No system has less. Entropy relative to a base can be negative."""
        base = self.features.base
        if base is None:
            return 0.0
        # A structured layout's log q is a sum of slots, of five kinds.
        slots = 5 if isinstance(self.features.layout, StructuredLayout) else 1
        return self.horizon * slots * min(float(base.min()), 0.0)
