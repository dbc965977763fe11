"""Every history that a support allows, numbered as in cpp/passes/tree.hpp."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Bools, Floats, Ints, segment_ids, spans, starts_of
from mcesid.base.checks import as_floats, require_finite
from mcesid.base.errors import InputError
from mcesid.spaces.space import Spaces
from mcesid.spaces.support import Support
from mcesid.specs.policies import HistoryPolicy
from mcesid.tabular.features.terms import action_keys
from mcesid.tabular.policy_tables import PolicyTable, after_histories


@dataclass(frozen=True)
class SequenceStatistic:
    """Features of a whole episode, in place of a sum over its transitions.

    Args:
        function: It takes the observations `[N, t + 1]` and the actions `[N, t]` of N episodes of t
            steps, and returns features `[N]` or `[N, K]`. Where some states are terminal, it is
            called for each length.
    """

    function: Callable[[Any, Any], Any]

    def _values(self, spaces: Spaces, observed: Ints, taken: Ints) -> Floats:
        result = self.function(spaces.states.values(observed), spaces.actions.values(taken))
        values = as_floats(result, "The sequence statistic")
        episodes = len(observed)
        if values.shape[:1] != (episodes,) or values.ndim > 2:
            raise InputError(
                f"The sequence statistic has shape {values.shape} for {episodes} episodes; it "
                f"must be ({episodes},) or ({episodes}, K)."
            )
        require_finite(values, "The sequence statistic")
        return values.reshape(episodes, -1)


def count_edges(support: Support, terminal: Bools, horizon: int, limit: float) -> float:
    """The tree's size, without building it. Counting stops once past `limit`."""
    adjacency = None  # [next state, state]: how many actions allow the move
    if not support.is_full:
        rows, next_states = support.entries()
        adjacency = sparse.csr_array(
            (np.ones(len(rows)), (next_states, rows // support.actions)),
            (support.states, support.states),
        )
    histories = np.ones(support.states)  # how many of this length end in each state
    edges = 0.0
    for _ in range(horizon):
        continuing = histories * ~terminal
        if adjacency is None:
            histories = np.full(support.states, continuing.sum() * support.actions)
        else:
            histories = adjacency @ continuing
        edges += float(histories.sum())
        if edges > limit or not histories.any():
            break
    return edges


class Histories:
    """A tree whose roots are the S states, and whose level t holds the histories of t steps.

    History h and action a make node h * A + a. A node has an edge for each next state, and edge e
    leads to history S + e.
    """

    def __init__(self, support: Support, terminal: Bools, horizon: int) -> None:
        self.roots = support.states
        self.actions = support.actions
        self.terminal = terminal
        self.horizon = horizon
        next_states = support.next_states()
        # Each list has an array for each level.
        states = [np.arange(support.states)]
        node_sizes = []
        entries = []
        for _ in range(horizon):
            rows = action_keys(states[-1], self.actions)
            node_sizes.append(support.lengths[rows] * ~terminal[rows // self.actions])
            entries.append(spans(support.starts[rows], node_sizes[-1]))
            states.append(next_states[entries[-1]])
        self.state = np.concatenate(states)  # the last of each history
        self.level_starts = starts_of(np.array([len(level) for level in states]))
        self.node_sizes = np.concatenate(node_sizes)
        self.edge_starts = starts_of(self.node_sizes)
        self.entry = np.concatenate(entries)  # of each edge, in the support
        self.node = segment_ids(self.node_sizes)  # of each edge

    def level(self, step: int) -> Ints:
        """The histories of that many steps."""
        return np.arange(self.level_starts[step], self.level_starts[step + 1])

    def paths(self, histories: Ints, steps: int) -> tuple[Ints, Ints]:
        """The states [N, steps + 1] and actions [N, steps] of histories of that length."""
        observed = np.empty((len(histories), steps + 1), dtype=np.int64)
        taken = np.empty((len(histories), steps), dtype=np.int64)
        observed[:, steps] = self.state[histories]
        for step in reversed(range(steps)):
            parent_nodes = self.node[histories - self.roots]
            histories, taken[:, step] = np.divmod(parent_nodes, self.actions)
            observed[:, step] = self.state[histories]
        return observed, taken

    def follow(
        self,
        spaces: Spaces,
        policy: PolicyTable,
        initial: Floats,
        survival: Floats,
        edge_probabilities: Floats | None = None,
    ) -> Iterator[tuple[Floats, Floats]]:
        """For each step, the weight of its nodes [histories, A] and of its edges.

        The weights are the policy's alone, or with `edge_probabilities` whole probabilities.
        """
        alive = initial * ~self.terminal
        for step in range(self.horizon):
            node_weights = alive[:, None] * self._action_probabilities(spaces, policy, step, alive)
            children = self.level(step + 1)
            first_node = self.level_starts[step] * self.actions
            edge_weights = node_weights.ravel()[self.node[children - self.roots] - first_node]
            if edge_probabilities is not None:
                edge_weights *= edge_probabilities[children - self.roots]
            yield node_weights, edge_weights
            alive = edge_weights * survival[self.state[children]]

    def _action_probabilities(
        self, spaces: Spaces, policy: PolicyTable, step: int, alive: Floats
    ) -> Floats:
        """[histories of this step, A]. A history policy is asked only about those it reaches."""
        level = self.level(step)
        if not isinstance(policy, HistoryPolicy):
            return policy[min(step, len(policy) - 1), self.state[level]]
        choices = np.zeros((len(level), self.actions))
        reached = np.flatnonzero(alive)
        if len(reached):
            choices[reached] = after_histories(spaces, policy, *self.paths(level[reached], step))
        return choices

    def tabulate(self, statistic: SequenceStatistic, spaces: Spaces) -> Floats:
        """[histories, K]: the statistic of each that is a whole episode, and 0 for the others."""
        by_length = []
        for step in range(self.horizon + 1):
            episodes = self.level(step)
            if step < self.horizon:
                episodes = episodes[self.terminal[self.state[episodes]]]
            if len(episodes):
                values = statistic._values(spaces, *self.paths(episodes, step))
                by_length.append((episodes, values))
        widths = {values.shape[1] for _, values in by_length}
        if len(widths) > 1:
            raise InputError(
                f"The sequence statistic has {sorted(widths)} columns for episodes of different "
                "lengths. Give the same number for all."
            )
        table = np.zeros((len(self.state), widths.pop()))
        for episodes, values in by_length:
            table[episodes] = values
        return table
