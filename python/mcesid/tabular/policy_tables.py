"""Policies tabulated as probabilities [1 or steps, states, actions]."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.spaces.space import Spaces
from mcesid.specs.actions import ActionResults, normalised
from mcesid.specs.grid import Grid, GridBatch
from mcesid.specs.policies import HistoryPolicy, Policy
from mcesid.specs.results import arrays_by_row

PolicyTable = Floats | HistoryPolicy
Markov = TypeVar("Markov")


@dataclass(frozen=True)
class TargetPolicy:
    """A policy to evaluate. Current practice is kept apart, since each log estimates it anew."""

    table: AnyArray  # probabilities [1 or steps, S, A], or else an action [steps, S]
    is_deferred: Bools | None = None  # [1 or steps, S]: where current practice chooses
    # In place of both: the probability of each action after each usual one [1 or steps, S, A, A].
    responses: Floats | None = None

    def under(self, practice: Floats | None) -> AnyArray:
        """The whole table, given current practice [S, A]."""
        if not self.follows_practice:
            return self.table
        if practice is None:
            raise InputError(
                "This model was not fitted to logs, so it has no logged policy. Give one that "
                "does not depend on current practice."
            )
        if self.responses is not None:
            return np.asarray(np.einsum("sb,tsba->tsa", practice, self.responses))
        return np.where(np.asarray(self.is_deferred)[..., None], practice, self.table)

    def first(self, steps: int) -> "TargetPolicy":
        parts = {name: part for name, part in vars(self).items() if part is not None}
        return TargetPolicy(**{name: part[: max(steps, 1)] for name, part in parts.items()})

    @property
    def follows_practice(self) -> bool:
        return self.is_deferred is not None or self.responses is not None

    @property
    def keeping_probabilities(self) -> Floats:
        """[1 or steps, S, A]: the probability of taking each action where it is the usual one."""
        if self.responses is not None:
            return self.responses.diagonal(0, 2, 3)
        return self.table if self.is_deferred is None else self.table + self.is_deferred[..., None]

    def in_practice(self, slopes: Floats) -> Floats:
        """[S, A]: from a value's slopes [1 or steps, S, A] in the whole table."""
        if self.responses is not None:
            return np.asarray(np.einsum("tsa,tsba->sb", slopes, self.responses))
        is_deferred = False if self.is_deferred is None else self.is_deferred[..., None]
        return np.asarray((slopes * is_deferred).sum(axis=0))


def _choices(policy: Policy, batch: GridBatch) -> tuple[Floats, Bools]:
    """[rows, A], and the rows that are left to current practice."""
    decision = policy(batch)
    actions = batch.columns.actions
    table = np.zeros((len(batch), len(actions)))
    for rows, chosen in decision.chosen:
        table[rows] = chosen.as_probabilities(actions)
    is_deferred = np.zeros(len(batch), dtype=bool)
    is_deferred[decision.deferred] = True
    return table, is_deferred


def _stage_count(policy: Policy, steps: int | None, cells: int) -> int:
    count = policy.tabled_steps
    if any(function.reads_step for function in policy.functions):
        count = steps or count
    require_memory(
        16 * count * cells, f"A policy that varies over {count:,} steps", "Shorten the horizon."
    )
    return count


def _responding(grid: Grid, policy: Policy, steps: int | None, first: int | None) -> TargetPolicy:
    """Of a policy that reads the usual action."""
    states, actions = len(grid.spaces.states), len(grid.actions)
    require_memory(
        16 * states * actions**2, "A policy that reads the usual action", 'Use family="factored".'
    )
    rows = np.flatnonzero(np.repeat(~grid.spaces.terminal, actions))

    def at(step: int | None) -> Floats:
        table, is_deferred = _choices(policy, grid.transitions(rows, rows // actions, step))
        table[is_deferred, rows[is_deferred] % actions] = 1.0
        responses = np.zeros((states * actions, actions))
        responses[rows] = table
        return responses.reshape(states, actions, actions)

    stages = [at(first)]
    stages += map(at, range(1, _stage_count(policy, steps, stages[0].size)))
    return TargetPolicy(np.zeros((1, states, actions)), responses=np.stack(stages))


def tabulate_policy(grid: Grid, policy: Policy, steps: int | None) -> TargetPolicy:
    """Rows of terminal states are zero. With no `steps`, only a table may vary with time."""
    spaces = grid.spaces
    live = np.flatnonzero(~spaces.terminal)

    def at(step: int | None) -> tuple[Floats, Bools]:
        table = np.zeros((len(spaces.states), len(spaces.actions)))
        is_deferred = np.zeros(len(spaces.states), dtype=bool)
        table[live], is_deferred[live] = _choices(policy, grid.at_states(live, step))
        return table, is_deferred

    first = None if steps is None and policy.tabled_steps == 1 else 0
    stages = [at(first)]
    if not policy.reads_usual(grid):
        stages += map(at, range(1, _stage_count(policy, steps, stages[0][0].size)))
    if policy.reads_usual(grid):  # a later step may have shown it
        return _responding(grid, policy, steps, first)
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
