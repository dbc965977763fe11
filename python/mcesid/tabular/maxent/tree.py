"""Eq. 10 in full, on the tree of histories."""

import numpy as np

from mcesid.base.arrays import Floats, totals
from mcesid.base.kernels import core
from mcesid.tabular.dynamics.histories import Histories
from mcesid.tabular.maxent.program import TEMPERATURE_FLOORS, EntropyProgram, Experiment


class TreeDual:
    def __init__(
        self, program: EntropyProgram, tree: Histories, statistic: Floats | None, team: "core.Team"
    ) -> None:
        """`statistic` is [histories, K], and takes the place of the program's features."""
        self._program = program
        self._tree = tree
        self._statistic = statistic
        self._team = team
        self._passes = core.TreePasses(tree.roots, tree.actions, tree.edge_starts)
        self.temperature_floor = TEMPERATURE_FLOORS[-1]
        # These have a row for each experiment, the target's first.
        self._node_weights = np.stack(list(map(self._weigh_nodes, program.experiments)))
        self._edge_weights = self._node_weights[:, tree.node]
        self._largest_node_weights = self._node_weights.max(axis=0)
        base = program.features.base
        self._log_base = np.zeros(len(tree.entry)) if base is None else base[tree.entry]
        # After a history that no policy reaches, the model is the base.
        is_reached = self._edge_weights.any(axis=0)
        self._base_gains = self._log_base * np.where(is_reached, self._edge_weights[0], 1.0)

    def _weigh_nodes(self, experiment: Experiment) -> Floats:
        """The experiment's part of each node's probability: its start and its actions."""
        steps = self._tree.follow(
            self._program.spaces, experiment.policy, experiment.initial, self._program.survival
        )
        return np.concatenate([node_weights.ravel() for node_weights, _ in steps])

    def _gains(self, theta: Floats) -> tuple[float, Floats]:
        """θ·f and log q, weighted by the experiments: the roots' total, and each edge's."""
        program = self._program
        tree = self._tree
        root_gain = 0.0
        edge_gains = self._base_gains.copy()
        for multipliers, index in zip(theta, program.experiment_indices, strict=True):
            if self._statistic is None:
                edge_scores = program.features.apply(multipliers[None], self._team)[0, tree.entry]
            else:
                root_scores, edge_scores = np.split(self._statistic @ multipliers, [tree.roots])
                root_gain += program.experiments[index].initial @ root_scores
            edge_scores *= self._edge_weights[index]
            edge_gains += edge_scores
        return root_gain, edge_gains

    def backward_pass(self, theta: Floats) -> tuple[float, Floats]:
        """J, and log T for each edge, by the soft Bellman recursion."""
        root_gain, edge_gains = self._gains(theta)
        temperatures = np.maximum(
            self._node_weights[0], self.temperature_floor * self._largest_node_weights
        )
        value, log_probabilities = self._passes.backward(edge_gains, temperatures, self._team)
        return value + root_gain, log_probabilities

    def evaluate(self, theta: Floats, squared: bool = False) -> tuple[float, Floats]:
        """J and its gradient, or with `squared` the features' mean squares."""
        program = self._program
        value, log_probabilities = self.backward_pass(theta)
        # The system's part of each edge's probability.
        system_weights = self._passes.forward(log_probabilities, self._team)
        expected = []
        for index in program.experiment_indices:
            edge_mass = system_weights * self._edge_weights[index]
            if self._statistic is None:
                counts = totals(self._tree.entry, edge_mass, program.features.layout.size)
                expected.append(program.features.pull_back(counts, self._team, squared))
            else:
                history_mass = np.concatenate([program.experiments[index].initial, edge_mass])
                expected.append(history_mass @ (self._statistic**2 if squared else self._statistic))
        return value, np.stack(expected)

    def entropy(self, theta: Floats) -> float:
        _, log_probabilities = self.backward_pass(theta)
        edge_mass = self._passes.forward(log_probabilities, self._team) * self._edge_weights[0]
        return float(edge_mass @ (self._log_base - log_probabilities))
