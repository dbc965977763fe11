"""Dynamics with a distribution of next states for every history."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, draw, totals
from mcesid.base.kernels import core
from mcesid.logs.transitions import Transitions
from mcesid.tabular.dynamics.histories import Histories
from mcesid.tabular.dynamics.protocol import Dynamics, Flow, Rollout
from mcesid.tabular.features.layouts import Layout


@dataclass(frozen=True, eq=False)
class TreeDynamics(Dynamics):
    """An episode's memory is the number of its history."""

    kind = "tree"

    layout: Layout
    terminal: Bools
    horizon: int
    edge_log_probabilities: Floats

    @cached_property
    def _tree(self) -> Histories:
        return Histories(self.layout.support, self.terminal, self.horizon)

    def log_probabilities(self, transitions: Transitions, team: "core.Team") -> Floats:
        tree = self._tree
        support = self.layout.support
        rows = transitions.row
        within_row = support.positions(rows, transitions.next) - support.starts[rows]
        log_probabilities = np.empty(len(rows))
        histories = transitions.first_state.copy()
        for segments, steps in transitions.steps():
            nodes = histories[segments] * tree.actions + transitions.action[steps]
            edges = tree.edge_starts[nodes] + within_row[steps]
            log_probabilities[steps] = self.edge_log_probabilities[edges]
            histories[segments] = tree.roots + edges
        return log_probabilities

    def first_memory(self, states: Ints) -> Ints:
        return states

    def sample(
        self, step: int, rows: Ints, memory: Ints, rng: np.random.Generator, team: "core.Team"
    ) -> tuple[Ints, Ints]:
        tree = self._tree
        nodes = memory * tree.actions + rows % tree.actions
        first_edges = tree.edge_starts[nodes]
        sizes = tree.node_sizes[nodes]
        # Each node's edges are padded to the most that any has, with probability 0.
        columns = np.arange(sizes.max())
        probabilities = np.exp(
            self.edge_log_probabilities.take(first_edges[:, None] + columns, mode="clip")
        )
        probabilities[columns >= sizes[:, None]] = 0.0
        histories = tree.roots + first_edges + draw(probabilities, rng)
        return tree.state[histories], histories

    def _follow(self, rollout: Rollout) -> Iterator[tuple[Floats, Floats]]:
        """For each step, the probabilities of reaching its nodes and its edges."""
        steps = self._tree.follow(
            rollout.spaces,
            rollout.policy,
            rollout.initial,
            rollout.survival[0],
            np.exp(self.edge_log_probabilities),
        )
        return islice(steps, rollout.steps)

    def reach(self, rollout: Rollout) -> Floats:
        by_level = [edge_mass for _, edge_mass in self._follow(rollout)]
        return np.concatenate([rollout.initial, *by_level])

    def flows(self, rollout: Rollout, team: "core.Team", counts: bool = False) -> Iterator[Flow]:
        tree = self._tree
        for step, (node_mass, edge_mass) in enumerate(self._follow(rollout)):
            states = tree.state[tree.level(step)]
            children = tree.level(step + 1)
            mass = np.column_stack([totals(states, column, tree.roots) for column in node_mass.T])
            arrivals = totals(tree.state[children], edge_mass, tree.roots)
            step_counts = None
            if counts:
                step_counts = totals(tree.entry[children - tree.roots], edge_mass, self.layout.size)
            yield Flow(mass, arrivals, arrivals * rollout.survival[0], step_counts)
