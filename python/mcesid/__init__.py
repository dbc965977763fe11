"""System identification by maximum causal entropy."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from mcesid.base.errors import InfeasibleError, InputError, McesidWarning
from mcesid.formats.old_modules import register_old_modules

if TYPE_CHECKING:
    from mcesid import factored, features, gaussian, plots, tabular
    from mcesid.evaluation.diagnosis import Diagnosis
    from mcesid.evaluation.forecast import Forecast
    from mcesid.evaluation.model import Model
    from mcesid.evaluation.plan import Plan
    from mcesid.evaluation.sensitivity import Sensitivity
    from mcesid.fitting import cross_validate, fit
    from mcesid.loading import load
    from mcesid.logs.logs import Logs
    from mcesid.logs.reading import read_logs, reduce_logs
    from mcesid.many_fits import fit_each
    from mcesid.spaces.support import Lattice
    from mcesid.specs.policies import HistoryPolicy
    from mcesid.tabular.dynamics.histories import SequenceStatistic
    from mcesid.tabular.maxent.constraints import Constraint
    from mcesid.tabular.maxent.problem import MaxEntProblem
    from mcesid.tabular.model import DiscreteModel

__version__ = "0.3.0"

# Each name is imported when it is first used, so that a program pays only for what it needs.
_SUBPACKAGES = "factored", "features", "gaussian", "plots", "tabular"
_MODULE_OF = {
    "Constraint": "tabular.maxent.constraints",
    "Diagnosis": "evaluation.diagnosis",
    "DiscreteModel": "tabular.model",
    "Forecast": "evaluation.forecast",
    "HistoryPolicy": "specs.policies",
    "Lattice": "spaces.support",
    "Logs": "logs.logs",
    "MaxEntProblem": "tabular.maxent.problem",
    "Model": "evaluation.model",
    "Plan": "evaluation.plan",
    "Sensitivity": "evaluation.sensitivity",
    "SequenceStatistic": "tabular.dynamics.histories",
    "_restore_model": "evaluation.model",  # pickles name it here
    "_restore_plan": "evaluation.plan",
    "cross_validate": "fitting",
    "fit": "fitting",
    "fit_each": "many_fits",
    "load": "loading",
    "read_logs": "logs.reading",
    "reduce_logs": "logs.reading",
}

register_old_modules()

__all__ = [
    "Constraint",
    "Diagnosis",
    "DiscreteModel",
    "Forecast",
    "HistoryPolicy",
    "InfeasibleError",
    "InputError",
    "Lattice",
    "Logs",
    "MaxEntProblem",
    "McesidWarning",
    "Model",
    "Plan",
    "Sensitivity",
    "SequenceStatistic",
    "cross_validate",
    "factored",
    "features",
    "fit",
    "fit_each",
    "gaussian",
    "load",
    "plots",
    "read_logs",
    "reduce_logs",
    "tabular",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # or a checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _SUBPACKAGES and name not in _MODULE_OF:
            raise AttributeError(f"module 'mcesid' has no attribute {name!r}")
        place = f"{name}:" if name in _SUBPACKAGES else f"{_MODULE_OF[name]}:{name}"
        globals()[name] = resolve_name(f"mcesid.{place}")
        return globals()[name]
