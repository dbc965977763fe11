"""Every history that a support allows, numbered as in cpp/passes/tree.hpp."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Bools, Floats, Ints, owners_of, spans, starts_of
from mcesid.base.checks import as_floats, require_finite
from mcesid.base.errors import InputError
from mcesid.spaces.space import Spaces
from mcesid.spaces.support import Support
from mcesid.specs.policies import HistoryPolicy
from mcesid.tabular.policy_tables import PolicyTable, after_histories, at_step


@dataclass(frozen=True)
class SequenceStatistic:
    """Features of a whole episode, in place of a sum over its transitions.

    Args:
        function: It takes the observations `[N, t + 1]` and the actions `[N, t]` of N episodes of t
            steps, and returns features `[N]` or `[N, K]`. Where some states are terminal, it is
            called for each length.
    """

    function: Callable[[Any, Any], Any]

    def of(self, domain: Spaces, observed: Ints, taken: Ints) -> Floats:
        result = self.function(domain.states.values(observed), domain.actions.values(taken))
        values = as_floats(result, "The sequence statistic")
        if values.shape[:1] != (len(observed),) or values.ndim > 2:
            raise InputError(
                f"The sequence statistic has shape {values.shape} for {len(observed)} episodes; it "
                f"must be ({len(observed)},) or ({len(observed)}, K)."
            )
        require_finite(values, "The sequence statistic")
        return values.reshape(len(observed), -1)


def count_edges(support: Support, terminal: Bools, horizon: int, most: float = 1e30) -> float:
    """The tree's size, without building it. Counting stops once past `most`."""
    links = None
    if not support.is_full:
        rows, next_states = support.entries()
        links = sparse.csr_array(
            (np.ones(len(rows)), (next_states, rows // support.actions)), (support.states,) * 2
        )
    histories, edges = np.ones(support.states), 0.0
    for _ in range(horizon):
        live = histories * ~terminal
        histories = (
            np.full(support.states, live.sum() * support.actions) if links is None else links @ live
        )
        edges += float(histories.sum())
        if edges > most or not histories.any():
            break
    return edges


class Histories:
    """History h and action a make node h * A + a. Edge e leads to history S + e."""

    def __init__(self, support: Support, terminal: Bools, horizon: int) -> None:
        self.roots, self.actions, self.terminal = support.states, support.actions, terminal
        next_states = support.next_states()
        states, sizes, entries = [np.arange(support.states)], [], []
        for _ in range(horizon):
            rows = (states[-1][:, None] * self.actions + np.arange(self.actions)).ravel()
            sizes.append(support.lengths[rows] * ~terminal[rows // self.actions])
            entries.append(spans(support.starts[rows], sizes[-1]))
            states.append(next_states[entries[-1]])
        self.state = np.concatenate(states)  # of each history
        self.level_starts = starts_of(np.array([len(level) for level in states]))
        self.node_sizes = np.concatenate(sizes)
        self.edge_starts = starts_of(self.node_sizes)
        self.entry = np.concatenate(entries)  # of each edge, in the support
        self.node = owners_of(self.node_sizes)  # of each edge

    @property
    def horizon(self) -> int:
        return len(self.level_starts) - 2

    def level(self, step: int) -> Ints:
        return np.arange(self.level_starts[step], self.level_starts[step + 1])

    def paths(self, histories: Ints, steps: int) -> tuple[Ints, Ints]:
        """The states [N, steps + 1] and actions [N, steps] of histories of that length."""
        observed = np.empty((len(histories), steps + 1), dtype=np.int64)
        taken = np.empty((len(histories), steps), dtype=np.int64)
        observed[:, steps] = self.state[histories]
        for step in reversed(range(steps)):
            histories, taken[:, step] = np.divmod(self.node[histories - self.roots], self.actions)
            observed[:, step] = self.state[histories]
        return observed, taken

    def follow(
        self,
        spaces: Spaces,
        policy: PolicyTable,
        initial: Floats,
        survival: Floats,
        chances: Floats | None = None,
    ) -> Iterator[tuple[Floats, Floats]]:
        """For each step, the weight of its nodes [histories, A] and of its edges.

        The weights are the policy's alone, or with each edge's `chances` whole probabilities.
        """
        alive = initial * ~self.terminal
        for step in range(self.horizon):
            level = self.level(step)
            if isinstance(policy, HistoryPolicy):
                choices, reached = np.zeros((len(level), self.actions)), np.flatnonzero(alive)
                if len(reached):
                    choices[reached] = after_histories(
                        spaces, policy, *self.paths(level[reached], step)
                    )
            else:
                choices = at_step(policy, min(step, len(policy) - 1))[self.state[level]]
            nodes, following = alive[:, None] * choices, self.level(step + 1)
            edges = nodes.ravel()[
                self.node[following - self.roots] - self.level_starts[step] * self.actions
            ]
            if chances is not None:
                edges = edges * chances[following - self.roots]
            yield nodes, edges
            alive = edges * survival[self.state[following]]

    def tabulate(self, statistic: SequenceStatistic, spaces: Spaces) -> Floats:
        """[histories, K]: the statistic of each that is a whole episode, and 0 for the others."""
        found = []
        for step in range(self.horizon + 1):
            level = self.level(step)
            whole = level[self.terminal[self.state[level]] | (step == self.horizon)]
            if len(whole):
                found.append((whole, statistic.of(spaces, *self.paths(whole, step))))
        widths = {values.shape[1] for _, values in found}
        if len(widths) > 1:
            raise InputError(
                f"The sequence statistic has {sorted(widths)} columns for episodes of different "
                "lengths. Give the same number for all."
            )
        table = np.zeros((len(self.state), widths.pop()))
        for whole, values in found:
            table[whole] = values
        return table
