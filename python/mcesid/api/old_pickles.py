"""The module paths that release 0.1.0's pickles name, so that those still open.

A public class is found as itself. Any other gets a stand-in, whose fields the migration reads.
"""

import sys
from types import ModuleType, SimpleNamespace

from mcesid.api.discrete import DiscreteModel
from mcesid.api.gaussian.model import GaussianModel
from mcesid.optimise.report import Report
from mcesid.spaces.support import Lattice
from mcesid.specs.policies import HistoryPolicy
from mcesid.tabular.dynamics.histories import SequenceStatistic
from mcesid.tabular.maxent.constraints import Constraint

_PUBLIC = {
    "models.model": DiscreteModel,
    "gaussian.model": GaussianModel,
    "data.support": Lattice,
    "data.policies": HistoryPolicy,
    "data.histories": SequenceStatistic,
    "estimators.constraints": Constraint,
    "solvers.report": Report,
}
_PRIVATE = {
    "data.rewards": ["SeparableReward"],
    "data.spaces": ["Axis", "Space"],
    "data.support": ["Support"],
    "features.feature_map": ["FeatureMap"],
    "features.layouts": ["EntryLayout", "StructuredLayout"],
    "features.terms": ["Term"],
    "gaussian.parts": ["GaussianParts"],
    "models.markov": ["MarkovDynamics"],
    "models.parts": ["Guarantee", "Logged", "Parts", "Recipe"],
    "models.rays": ["RayDynamics"],
    "models.tree": ["TreeDynamics"],
    "objectives.markov": ["RatioPotentials"],
    "objectives.ray_grid": ["RayGrid", "RaySchedule"],
}


def _module(path: str) -> ModuleType:
    """An import finds a module that is registered, once it has found the package above it."""
    package, _, _ = path.rpartition(".")
    if package not in ("", "features", "gaussian"):
        _module(package)
    return sys.modules.setdefault(f"mcesid.{path}", ModuleType(f"mcesid.{path}"))


def register_old_paths() -> None:
    for path, public in _PUBLIC.items():
        setattr(_module(path), public.__name__, public)
    for path, names in _PRIVATE.items():
        for name in names:
            setattr(_module(path), name, SimpleNamespace)
