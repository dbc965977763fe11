"""System identification by maximum causal entropy."""

from mcesid import factored, features, gaussian, plots, tabular
from mcesid.base.errors import InfeasibleError, InputError, McesidWarning
from mcesid.evaluation.diagnosis import Diagnosis
from mcesid.evaluation.forecast import Forecast
from mcesid.evaluation.model import Model
from mcesid.evaluation.model import _restore_model as _restore_model  # pickles name it here
from mcesid.evaluation.plan import Plan
from mcesid.fitting import cross_validate, fit
from mcesid.loading import load, register_old_modules
from mcesid.logs.logs import Logs
from mcesid.logs.reading import read_logs, reduce_logs
from mcesid.many_fits import fit_each
from mcesid.spaces.support import Lattice
from mcesid.specs.policies import HistoryPolicy
from mcesid.tabular.dynamics.histories import SequenceStatistic
from mcesid.tabular.maxent.constraints import Constraint
from mcesid.tabular.maxent.problem import MaxEntProblem
from mcesid.tabular.model import DiscreteModel

__version__ = "0.2.0"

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
