"""What a model needs from its dynamics, whether they are Markov or have memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mcesid.base.arrays import Floats, Ints
from mcesid.base.kernels import core
from mcesid.logs.record import Record
from mcesid.specs.policies import Domain, Policy
from mcesid.tabular.features.layouts import Layout


@dataclass(frozen=True)
class Rollout:
    """A policy to run, and where its episodes begin and end."""

    domain: Domain
    policy: Policy
    initial: Floats
    survival: Floats  # [actions or 1, S]: the chance of going on after an arrival
    steps: int


@dataclass(frozen=True)
class Flow:
    """The probabilities of one step."""

    mass: Floats  # [S, A]: of taking each action in each state
    arrivals: Floats  # [S]
    alive: Floats  # [S]: of arriving and going on
    counts: Floats | None  # of each transition, in the layout of the potentials


class Dynamics(Protocol):
    @property
    def layout(self) -> Layout: ...

    @property
    def horizon(self) -> int | None:
        """None for a stationary model."""

    def log_probabilities(self, record: Record, team: "core.Team") -> Floats:
        """Of each transition given its run so far. All must be in the support."""

    def first_memory(self, states: Ints) -> Ints:
        """What each episode remembers as it begins."""

    def sample(
        self, step: int, rows: Ints, memory: Ints, rng: np.random.Generator, team: "core.Team"
    ) -> tuple[Ints, Ints]:
        """Next states, and the memory that goes with them."""

    def flows(self, rollout: Rollout, team: "core.Team", counts: bool = False) -> Iterator[Flow]:
        """Each step's exact probabilities, in turn."""
