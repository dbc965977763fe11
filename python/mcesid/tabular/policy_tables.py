"""Policies tabulated as probabilities [1 or steps, states, actions]."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.spaces.space import Spaces
from mcesid.specs.actions import ActionResults, normalised
from mcesid.specs.grid import Grid
from mcesid.specs.policies import HistoryPolicy, Policy
from mcesid.specs.results import arrays_by_row

PolicyTable = Floats | HistoryPolicy
Markov = TypeVar("Markov")


@dataclass(frozen=True)
class TargetPolicy:
    """A policy to evaluate. Current practice is kept apart, since each log estimates it anew."""

    table: AnyArray  # probabilities [1 or steps, S, A], or else an action [steps, S]
    is_deferred: Bools | None = None  # [1 or steps, S]: where current practice chooses

    def under(self, practice: Floats | None) -> AnyArray:
        """The whole table, given current practice [S, A]."""
        if self.is_deferred is None:
            return self.table
        if practice is None:
            raise InputError(
                "This model was not fitted to logs, so it has no logged policy. Give one."
            )
        return np.where(self.is_deferred[..., None], practice, self.table)


def tabulate_policy(grid: Grid, policy: Policy, steps: int | None) -> TargetPolicy:
    """Rows of terminal states are zero. With no `steps`, only a table may vary with time."""
    spaces = grid.spaces
    live = np.flatnonzero(~spaces.terminal)

    def at(step: int | None) -> tuple[Floats, Bools]:
        decision = policy(grid.at_states(live, step))
        table = np.zeros((len(spaces.states), len(spaces.actions)))
        for rows, actions in decision.chosen:
            table[live[rows]] = actions.as_probabilities(spaces.actions)
        is_deferred = np.zeros(len(spaces.states), dtype=bool)
        is_deferred[live[decision.deferred]] = True
        return table, is_deferred

    count = policy.tabled_steps
    stages = [at(None if steps is None and count == 1 else 0)]
    if any(function.reads_step for function in policy.functions):
        count = steps or count
    require_memory(
        16 * count * stages[0][0].size,
        f"A policy that varies over {count:,} steps",
        "Shorten the horizon.",
    )
    stages += map(at, range(1, count))
    tables, deferrals = zip(*stages, strict=True)
    return TargetPolicy(np.stack(tables), np.stack(deferrals) if policy.defers else None)


def policy_table(
    spaces: Spaces, policy: Any, name: str = "policy", steps: int | None = None
) -> PolicyTable:
    """From any form that users give, apart from current practice."""
    if isinstance(policy, HistoryPolicy):
        return policy
    grid = Grid.of(spaces)
    return tabulate_policy(grid, Policy.of(grid, policy, None, name, steps), steps).under(None)


def after_histories(spaces: Spaces, policy: HistoryPolicy, observed: Ints, taken: Ints) -> Floats:
    """Probabilities [N, A] after histories of state and action indices."""
    count = len(observed)
    result = policy.function(spaces.states.values(observed), spaces.actions.values(taken))
    form = ActionResults(Grid.of(spaces), "A history policy")
    is_probabilities = np.shape(result) == (len(spaces.actions),) and _has_fractions(result)
    if is_probabilities or arrays_by_row(result, count) is None:
        actions = form.stacked([form.of_row(result)], np.zeros(count, dtype=np.int64))
    else:
        actions = form.of_batch(result, count)
    probabilities = actions.as_probabilities(spaces.actions)
    return normalised(probabilities, lambda index: f"A history policy's row {index[0]}")


def _has_fractions(result: Any) -> bool:
    values = np.asarray(result)
    return values.dtype.kind == "f" and bool((values % 1 > 0).any())


def at_step(schedule: Any, step: int) -> Any:
    """The item for a step, from a sequence that has one for each step or one for all."""
    return schedule[step if len(schedule) > 1 else 0]


def markov(policy: Markov | HistoryPolicy) -> Markov:
    if isinstance(policy, HistoryPolicy):
        raise InputError(
            "A policy that depends on history is handled exactly only on the tree of histories. "
            "Use MaxEntProblem(recursion='exact') with a short horizon and no rays, or simulate."
        )
    return policy
