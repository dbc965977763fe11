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
    edge_logs: Floats  # log T

    @cached_property
    def _tree(self) -> Histories:
        return Histories(self.layout.support, self.terminal, self.horizon)

    def log_probabilities(self, record: Transitions, team: "core.Team") -> Floats:
        tree, support = self._tree, self.layout.support
        within_row = support.positions(record.row, record.next) - support.starts[record.row]
        result, history = np.empty(len(within_row)), record.first_state.copy()
        for runs, now in record.steps():
            edges = (
                tree.edge_starts[history[runs] * tree.actions + record.action[now]]
                + within_row[now]
            )
            result[now], history[runs] = self.edge_logs[edges], tree.roots + edges
        return result

    def first_memory(self, states: Ints) -> Ints:
        return states

    def sample(
        self, step: int, rows: Ints, memory: Ints, rng: np.random.Generator, team: "core.Team"
    ) -> tuple[Ints, Ints]:
        tree = self._tree
        nodes = memory * tree.actions + rows % tree.actions
        first, sizes = tree.edge_starts[nodes], tree.node_sizes[nodes]
        columns = np.arange(sizes.max())
        chances = np.exp(self.edge_logs.take(first[:, None] + columns, mode="clip"))
        histories = tree.roots + first + draw(chances * (columns < sizes[:, None]), rng)
        return tree.state[histories], histories

    def _follow(self, rollout: Rollout) -> Iterator[tuple[Floats, Floats]]:
        chances, survival = np.exp(self.edge_logs), rollout.survival[0]
        steps = self._tree.follow(
            rollout.spaces, rollout.policy, rollout.initial, survival, chances
        )
        return islice(steps, rollout.steps)

    def reach(self, rollout: Rollout) -> Floats:
        return np.concatenate([rollout.initial, *(edges for _, edges in self._follow(rollout))])

    def flows(self, rollout: Rollout, team: "core.Team", counts: bool = False) -> Iterator[Flow]:
        tree = self._tree
        for step, (nodes, edges) in enumerate(self._follow(rollout)):
            present, following = tree.state[tree.level(step)], tree.level(step + 1)
            mass = np.stack([totals(present, column, tree.roots) for column in nodes.T], axis=1)
            arrivals = totals(tree.state[following], edges, tree.roots)
            counted = (
                totals(tree.entry[following - tree.roots], edges, self.layout.size)
                if counts
                else None
            )
            yield Flow(mass, arrivals, arrivals * rollout.survival[0], counted)
