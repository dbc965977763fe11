"""What a model needs from its dynamics, whether they are Markov or have memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints
from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.base.pickling import Fields
from mcesid.logs.transitions import Transitions
from mcesid.spaces.space import Spaces
from mcesid.tabular.features.feature_map import BaseTerms
from mcesid.tabular.features.layouts import Layout
from mcesid.tabular.features.terms import FeatureContext
from mcesid.tabular.policy_tables import PolicyTable, at_step, markov

_NO_MATRIX = (
    "This model depends on the history, so it has no transition matrix. Use "
    "predict(history=...), simulate or what_if, or solve with recursion='markov'."
)


@dataclass(frozen=True)
class Rollout:
    """A policy to run, and where its episodes begin and end."""

    spaces: Spaces
    policy: PolicyTable
    initial: Floats
    survival: Floats  # [actions or 1, S]: the probability of going on after an arrival
    steps: int
    going_on: Floats | None = None  # [S, A]: that of an action's not ending the episode, if it can

    def of_moves(self) -> "Rollout":
        """For the dynamics, which see only the steps that do not end the episode."""
        if self.going_on is None:
            return self
        return replace(self, policy=markov(self.policy) * self.going_on, going_on=None)


@dataclass(frozen=True)
class Flow:
    """The probabilities of one step."""

    mass: Floats  # [S, A]: of taking each action in each state
    arrivals: Floats  # [S]
    alive: Floats  # [S]: of arriving and going on
    counts: Floats | None  # of each transition, in the layout of the potentials


class Dynamics(Fields, ABC):
    """What one kind cannot do it refuses here, so that no caller asks which kind it has."""

    kind: ClassVar[str]
    is_markov: ClassVar[bool] = False
    layout: Layout
    horizon: int | None  # None for a stationary model

    @abstractmethod
    def log_probabilities(self, transitions: Transitions, team: "core.Team") -> Floats:
        """Of each transition given its segment so far. All must be in the support."""

    @abstractmethod
    def first_memory(self, states: Ints) -> Ints:
        """What each episode remembers as it begins."""

    @abstractmethod
    def sample(
        self, step: int, rows: Ints, memory: Ints, rng: np.random.Generator, team: "core.Team"
    ) -> tuple[Ints, Ints]:
        """Next states, and the memory that goes with them."""

    @abstractmethod
    def flows(self, rollout: Rollout, team: "core.Team", counts: bool = False) -> Iterator[Flow]:
        """Each step's exact probabilities, in turn."""

    def rows(self, step: int, rows: Ints, team: "core.Team") -> tuple[Ints, AnyArray, Floats]:
        """T for the given rows, as CSR: row starts, next states and probabilities."""
        raise InputError(_NO_MATRIX)

    def quantiles(self, step: int, rows: Ints, shares: Floats, team: "core.Team") -> Ints:
        """The next state at each share of its row's probability. Equal rows must be adjacent."""
        raise InputError(_NO_MATRIX)

    def chain(
        self, step: int, weights: Floats, survival: Floats, team: "core.Team"
    ) -> "core.Chain":
        """That step's T, with a weight on each row, for planning and for checked forecasts."""
        raise InputError(
            "This model depends on the history, so it cannot plan. Use one from mcesid.fit, or "
            "solve with recursion='markov'."
        )

    def as_base(self, context: FeatureContext) -> BaseTerms:
        """Terms that add up to log T on the context's support, which lies within this one's."""
        raise InputError("A model that depends on the history cannot be a base. Use a fitted one.")

    def reach(self, rollout: Rollout) -> Floats:
        """The probability of each history."""
        raise InputError("This model keeps no histories. Solve with recursion='exact' and no rays.")


def follow(
    dynamics: Dynamics, rollout: Rollout, team: "core.Team", counts: bool = False
) -> Iterator[tuple[Floats, Flow]]:
    """For each step, the probability [S, A] of each action, and the flow of those that move on."""
    alive = rollout.initial
    for step, flow in enumerate(dynamics.flows(rollout.of_moves(), team, counts)):
        if rollout.going_on is None:
            yield flow.mass, flow
        else:
            yield alive[:, None] * at_step(markov(rollout.policy), step), flow
        alive = flow.alive
