"""Which objective a program gets, once it is known to fit in memory."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import memory_limit, require_memory, whole_number
from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.tabular.dynamics.histories import Histories, count_edges
from mcesid.tabular.dynamics.ray_grid import RaySchedule, count_rays, most_levels
from mcesid.tabular.maxent.markov import MarkovEquations
from mcesid.tabular.maxent.on_policy import OnPolicyDual
from mcesid.tabular.maxent.program import EntropyProgram
from mcesid.tabular.maxent.rays import RayDual
from mcesid.tabular.maxent.tree import TreeDual

Dual = OnPolicyDual | RayDual | TreeDual

_CHEAP_TREE_EDGES = 300_000
_MOST_GRID_COMPONENTS = 3  # the target and two logging policies
# Entries times steps times rays in a default grid.
_GRID_WORK = 2e7
# A default grid's fewest and most levels, by its number of components.
_DEFAULT_LEVELS = {2: (33, 257), 3: (9, 33)}
# Estimates of memory, with room for temporaries.
_BYTES_A_SOFT_VALUE = 16
_BYTES_AN_EDGE = 100
_BYTES_AN_EDGE_WEIGHT = 24
_BYTES_A_CORNER = 120  # of the simplex around a ray, for a pattern of action probabilities
_ALTERNATIVES = "or use recursion='markov', which has no certificate, or mcesid.fit."


def has_cheap_tree(program: EntropyProgram) -> bool:
    support = program.features.layout.support
    return support.size <= _CHEAP_TREE_EDGES and _count_edges(program) <= _CHEAP_TREE_EDGES


def _count_edges(program: EntropyProgram) -> float:
    support = program.features.layout.support
    return count_edges(support, program.spaces.terminal, program.horizon, memory_limit())


def _require_room_for_tree(program: EntropyProgram) -> None:
    edges = _count_edges(program)
    remedy = "Shorten the horizon, narrow the support, "
    if not program.needs_tree:
        remedy += "keep at most two logging policies so that a grid of rays applies, "
    require_memory(
        edges * (_BYTES_AN_EDGE + _BYTES_AN_EDGE_WEIGHT * len(program.experiments)),
        f"The tree of histories, with at least {edges:.3g} branches,",
        remedy + _ALTERNATIVES,
    )


def _grid_levels(program: EntropyProgram, rays: int | None) -> int:
    components = len(program.experiments)
    if components > _MOST_GRID_COMPONENTS:
        raise InputError(
            f"A grid of rays takes one or two logging policies besides the target, not "
            f"{components - 1}. Omit rays to enumerate the histories of a short horizon, "
            f"{_ALTERNATIVES}"
        )
    if rays is not None:
        fewest_rays = count_rays(2, components)
        return most_levels(whole_number(rays, "rays", fewest_rays), components)
    work_a_ray = program.features.layout.support.size * program.horizon
    affordable_rays = max(int(_GRID_WORK / work_a_ray), 1)
    return int(np.clip(most_levels(affordable_rays, components), *_DEFAULT_LEVELS[components]))


@dataclass(frozen=True)
class Recursion:
    """A program and the way to solve it, with what its objectives can share."""

    program: EntropyProgram
    kind: Literal["on-policy", "markov", "tree", "grid"]
    levels: int = 0  # of a grid

    @classmethod
    def choose(cls, program: EntropyProgram, name: str, rays: int | None) -> "Recursion":
        """`name` is "markov" or "exact"."""
        require_memory(
            _BYTES_A_SOFT_VALUE * program.horizon * len(program.spaces.states),
            f"A horizon of {program.horizon:,}",
            "Shorten it, or use mcesid.fit.",
        )
        if program.needs_tree and (name == "markov" or rays is not None):
            raise InputError(
                "A statistic of whole sequences, or a policy that depends on history, needs the "
                "tree of histories. Use recursion='exact' with no rays, and a short horizon."
            )
        if len(program.experiments) == 1 and not program.needs_tree:
            return cls(program, "on-policy")
        if name == "markov":
            return cls(program, "markov")
        allows_grid = not program.needs_tree and len(program.experiments) <= _MOST_GRID_COMPONENTS
        if rays is None and (not allows_grid or has_cheap_tree(program)):
            _require_room_for_tree(program)
            return cls(program, "tree")
        recursion = cls(program, "grid", _grid_levels(program, rays))
        recursion._require_room_for_grid()
        return recursion

    def _require_room_for_grid(self) -> None:
        components = len(self.program.experiments)
        states = len(self.program.spaces.states)
        horizon = self.program.horizon
        rays = count_rays(self.levels, components)
        value_bytes = _BYTES_A_SOFT_VALUE * (horizon + 3) * states
        corner_bytes = _BYTES_A_CORNER * len(self._schedule.factors) * components
        require_memory(
            rays * (value_bytes + corner_bytes),
            f"A grid of {rays:,} rays over {states:,} states and {horizon:,} steps",
            f"Give fewer rays, shorten the horizon, {_ALTERNATIVES}",
        )

    @cached_property
    def _schedule(self) -> RaySchedule:
        survival = self.program.survival
        return RaySchedule.of(
            [experiment.with_endings(survival) for experiment in self.program.experiments]
        )

    @cached_property
    def _tree(self) -> Histories:
        program = self.program
        return Histories(program.features.layout.support, program.spaces.terminal, program.horizon)

    @cached_property
    def table(self) -> Floats | None:
        """The sequence statistic of each history, if the program has such a statistic."""
        if self.program.statistic is None:
            return None
        return self._tree.tabulate(self.program.statistic, self.program.spaces)

    @property
    def feature_count(self) -> int:
        return self.program.features.size if self.table is None else self.table.shape[1]

    def objective(self, team: "core.Team") -> Dual | MarkovEquations:
        match self.kind:
            case "on-policy":
                return OnPolicyDual(self.program, team)
            case "markov":
                return MarkovEquations(self.program, team)
            case "tree":
                return TreeDual(self.program, self._tree, self.table, team)
            case "grid":
                return RayDual(self.program, self._schedule, self.levels, team)
