"""Opening a saved model of any family, and the pickles of earlier releases."""

import sys
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from mcesid.base.files import PathLike
from mcesid.evaluation.model import Model, _restore_model
from mcesid.factored import FactoredModel
from mcesid.formats import documents
from mcesid.formats.common import Document
from mcesid.gaussian import GaussianModel
from mcesid.optimise.report import Report
from mcesid.spaces.support import Lattice
from mcesid.tabular.model import DiscreteModel

# What the pickled models of releases 0.1.0 and 0.2.0 name, by module.
_MOVED_CLASSES: dict[str, type] = {
    "api.discrete": DiscreteModel,
    "api.factored.model": FactoredModel,
    "api.gaussian.model": GaussianModel,
    "data.support": Lattice,
    "models.model": DiscreteModel,
    "solvers.report": Report,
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


def load(path: PathLike) -> Any:
    """The DiscreteModel, FactoredModel or GaussianModel that `save` wrote.

    No code in the file is run.

    Args:
        path: A file from this release or any earlier one.
    """
    return documents.read(path, partial(_whole_model, title=str(path)))


def _whole_model(document: Document, title: str) -> Model[Any, Any]:
    model = _restore_model(document, title)
    model._exercise()
    model.summary()  # reads every label and figure
    return model


def _old_module(path: str) -> ModuleType:
    """An import finds a module that is registered, once it has found the package above it."""
    package = path.rpartition(".")[0]
    if package not in ("", "features", "gaussian"):
        _old_module(package)
    return sys.modules.setdefault(f"mcesid.{path}", ModuleType(f"mcesid.{path}"))


def register_old_modules() -> None:
    for path, moved in _MOVED_CLASSES.items():
        setattr(_old_module(path), moved.__name__, moved)
    for path, names in _REMOVED_CLASSES.items():
        for name in names:
            setattr(_old_module(path), name, SimpleNamespace)
