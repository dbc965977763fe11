"""Stand-ins for the modules that the pickled models of releases 0.1.0 and 0.2.0 name."""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any

# Where each module's class is now. It is imported only if a pickle asks for it.
_MOVED_CLASSES = {
    "api.discrete": "tabular.model:DiscreteModel",
    "api.factored.model": "factored.model:FactoredModel",
    "api.gaussian.model": "gaussian.model:GaussianModel",
    "data.support": "spaces.support:Lattice",
    "models.model": "tabular.model:DiscreteModel",
    "solvers.report": "optimise.report:Report",
}
# These get a stand-in, whose fields the migration reads.
_REMOVED_CLASSES = {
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


def _old_module(path: str) -> ModuleType:
    """An import finds a module that is registered, once it has found the package above it."""
    package = path.rpartition(".")[0]
    if package not in ("", "features", "gaussian"):
        _old_module(package)
    return sys.modules.setdefault(f"mcesid.{path}", ModuleType(f"mcesid.{path}"))


def _moved_class(place: str, name: str) -> Any:
    if not place.endswith(f":{name}"):
        raise AttributeError(name)
    return resolve_name(f"mcesid.{place}")


def register_old_modules() -> None:
    for path, place in _MOVED_CLASSES.items():
        vars(_old_module(path))["__getattr__"] = partial(_moved_class, place)
    for path, names in _REMOVED_CLASSES.items():
        for name in names:
            setattr(_old_module(path), name, SimpleNamespace)
