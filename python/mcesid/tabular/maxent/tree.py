"""Eq. 10 in full, on the tree of histories."""

import numpy as np

from mcesid.base.arrays import Floats, totals
from mcesid.base.kernels import core
from mcesid.tabular.dynamics.histories import Histories
from mcesid.tabular.maxent.program import TEMPERATURE_FLOORS, EntropyProgram


class TreeDual:
    def __init__(
        self, program: EntropyProgram, tree: Histories, statistic: Floats | None, team: "core.Team"
    ) -> None:
        """`statistic` is [histories, K], and takes the place of the program's features."""
        self._program, self._tree, self._statistic, self._team = program, tree, statistic, team
        self._passes = core.TreePasses(tree.roots, tree.actions, tree.edge_starts)
        self.floor = TEMPERATURE_FLOORS[-1]
        self._nodes = np.stack(
            [
                np.concatenate(
                    [
                        nodes.ravel()
                        for nodes, _ in tree.follow(
                            program.spaces, own.policy, own.initial, program.survival
                        )
                    ]
                )
                for own in program.behaviours
            ]
        )
        self._edges = self._nodes[:, tree.node]
        self._largest = self._nodes.max(axis=0)
        base = program.features.base
        self._log_base = np.zeros(len(tree.entry)) if base is None else base[tree.entry]
        # After a history that no policy reaches, the model is the base.
        self._base_gains = self._log_base * np.where(self._edges.any(axis=0), self._edges[0], 1.0)

    def look_ahead(self, theta: Floats) -> tuple[float, Floats]:
        """J, and log T for each edge."""
        program, tree = self._program, self._tree
        gains, at_roots = self._base_gains.copy(), 0.0
        for own, place in zip(theta, program.places, strict=True):
            if self._statistic is None:
                gains += (
                    self._edges[place]
                    * program.features.apply(own[None], self._team)[0, tree.entry]
                )
            else:
                scores = self._statistic @ own
                gains += self._edges[place] * scores[tree.roots :]
                at_roots += program.behaviours[place].initial @ scores[: tree.roots]
        temperatures = np.maximum(self._nodes[0], self.floor * self._largest)
        value, log_probabilities = self._passes.backward(gains, temperatures, self._team)
        return value + at_roots, log_probabilities

    def evaluate(self, theta: Floats, squared: bool = False) -> tuple[float, Floats]:
        """J and its gradient, or with `squared` the features' mean squares."""
        program, features = self._program, self._program.features
        value, log_probabilities = self.look_ahead(theta)
        reach, expected = self._passes.forward(log_probabilities, self._team), []
        for place in program.places:
            flows = reach * self._edges[place]
            if self._statistic is None:
                expected.append(
                    features.pull_back(
                        totals(self._tree.entry, flows, features.layout.size), self._team, squared
                    )
                )
            else:
                chances = np.concatenate([program.behaviours[place].initial, flows])
                expected.append(chances @ (self._statistic**2 if squared else self._statistic))
        return value, np.stack(expected)

    def entropy(self, theta: Floats) -> float:
        _, log_probabilities = self.look_ahead(theta)
        flows = self._passes.forward(log_probabilities, self._team) * self._edges[0]
        return float(flows @ (self._log_base - log_probabilities))
