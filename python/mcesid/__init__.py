"""System identification by maximum causal entropy."""

from mcesid import factored, features, gaussian, plots
from mcesid.api.discrete import DiscreteModel
from mcesid.api.fit import fit
from mcesid.api.loading import load
from mcesid.api.logs import Logs
from mcesid.api.old_pickles import register_old_paths
from mcesid.api.problem import MaxEntProblem
from mcesid.api.reading import read_logs, reduce_logs
from mcesid.api.validation import cross_validate
from mcesid.base.errors import InfeasibleError, InputError, McesidWarning
from mcesid.decisions.diagnosis import Diagnosis
from mcesid.decisions.forecast import Forecast
from mcesid.decisions.plan import Plan
from mcesid.spaces.support import Lattice
from mcesid.specs.policies import HistoryPolicy
from mcesid.tabular.dynamics.histories import SequenceStatistic
from mcesid.tabular.maxent.constraints import Constraint

__version__ = "0.2.0"

register_old_paths()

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
    "Plan",
    "SequenceStatistic",
    "cross_validate",
    "factored",
    "features",
    "fit",
    "gaussian",
    "load",
    "plots",
    "read_logs",
    "reduce_logs",
]
