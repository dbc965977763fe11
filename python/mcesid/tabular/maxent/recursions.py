"""Which objective a program gets, once it is known to fit in memory."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import memory_limit, require_memory, whole_number
from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.spaces.support import Support
from mcesid.tabular.dynamics.histories import Histories, count_edges
from mcesid.tabular.dynamics.ray_grid import RaySchedule, count_rays, most_levels
from mcesid.tabular.maxent.markov import MarkovEquations
from mcesid.tabular.maxent.on_policy import OnPolicyDual
from mcesid.tabular.maxent.program import EntropyProgram
from mcesid.tabular.maxent.rays import RayDual
from mcesid.tabular.maxent.tree import TreeDual

Dual = OnPolicyDual | RayDual | TreeDual

_CHEAP_TREE_EDGES = 300_000
# Entries times steps times rays in a default grid, and its fewest and most levels by components.
_GRID_WORK = 2e7
_DEFAULT_LEVELS = {2: (33, 257), 3: (9, 33)}
_BYTES_A_SPLIT = 120
_ALTERNATIVES = "or use recursion='markov', which has no certificate, or mcesid.fit."


def has_cheap_tree(program: EntropyProgram) -> bool:
    support = program.features.layout.support
    return support.size <= _CHEAP_TREE_EDGES and _edges(program, support) <= _CHEAP_TREE_EDGES


def _edges(program: EntropyProgram, support: Support) -> float:
    return count_edges(support, program.spaces.terminal, program.horizon, memory_limit())


@dataclass(frozen=True)
class Recursion:
    program: EntropyProgram
    kind: str  # "on-policy", "markov", "tree" or "grid"
    levels: int = 0

    @classmethod
    def choose(cls, program: EntropyProgram, name: str, rays: int | None) -> "Recursion":
        components, support = len(program.behaviours), program.features.layout.support
        require_memory(
            16 * program.horizon * support.states,
            f"A horizon of {program.horizon:,}",
            "Shorten it, or use mcesid.fit.",
        )
        needs_tree = program.statistic is not None or program.has_history_policy
        if needs_tree and (name == "markov" or rays is not None):
            raise InputError(
                "A statistic of whole sequences, or a policy that depends on history, needs the "
                "tree of histories. Use recursion='exact' with no rays, and a short horizon."
            )
        if components == 1 and not needs_tree:
            return cls(program, "on-policy")
        if name == "markov":
            return cls(program, "markov")
        if rays is None and (needs_tree or components > 3 or has_cheap_tree(program)):
            edges = _edges(program, support)
            grid = (
                ""
                if needs_tree
                else "keep at most two logging policies so that a grid of rays applies, "
            )
            require_memory(
                edges * (100 + 24 * components),
                f"The tree of histories, with at least {edges:.3g} branches,",
                f"Shorten the horizon, narrow the support, {grid}{_ALTERNATIVES}",
            )
            return cls(program, "tree")
        if components > 3:
            raise InputError(
                f"A grid of rays takes one or two logging policies besides the target, not "
                f"{components - 1}. Omit rays to enumerate the histories of a short horizon, "
                f"{_ALTERNATIVES}"
            )
        if rays is None:
            affordable = most_levels(
                max(int(_GRID_WORK / (support.size * program.horizon)), 1), components
            )
            levels = int(np.clip(affordable, *_DEFAULT_LEVELS[components]))
        else:
            levels = most_levels(whole_number(rays, "rays", count_rays(2, components)), components)
        recursion = cls(program, "grid", levels=levels)
        rays, patterns = count_rays(levels, components), len(recursion._schedule.factors)
        require_memory(
            rays
            * (
                16 * (program.horizon + 3) * support.states + _BYTES_A_SPLIT * patterns * components
            ),
            f"A grid of {rays:,} rays over {support.states:,} states and {program.horizon:,} steps",
            f"Give fewer rays, shorten the horizon, {_ALTERNATIVES}",
        )
        return recursion

    @cached_property
    def _schedule(self) -> RaySchedule:
        return RaySchedule.of(
            [own.with_endings(self.program.survival) for own in self.program.behaviours]
        )

    @cached_property
    def _tree(self) -> Histories:
        program = self.program
        return Histories(program.features.layout.support, program.spaces.terminal, program.horizon)

    @cached_property
    def table(self) -> Floats | None:
        """The sequence statistic of each history."""
        return (
            None
            if self.program.statistic is None
            else self._tree.tabulate(self.program.statistic, self.program.spaces)
        )

    @property
    def size(self) -> int:
        """K."""
        return self.program.features.size if self.table is None else self.table.shape[1]

    def objective(self, team: "core.Team") -> Dual | MarkovEquations:
        if self.kind == "tree":
            return TreeDual(self.program, self._tree, self.table, team)
        if self.kind == "grid":
            return RayDual(self.program, self._schedule, self.levels, team)
        return (MarkovEquations if self.kind == "markov" else OnPolicyDual)(self.program, team)
