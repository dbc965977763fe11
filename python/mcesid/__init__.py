"""System identification by maximum causal entropy."""

from mcesid import features, gaussian, plots
from mcesid.data.histories import SequenceStatistic
from mcesid.data.logs import Logs, read_logs
from mcesid.data.policies import HistoryPolicy
from mcesid.data.reduction import reduce_logs
from mcesid.data.support import Lattice
from mcesid.errors import InfeasibleError, InputError, McesidWarning
from mcesid.estimators.constraints import Constraint
from mcesid.estimators.fit import fit
from mcesid.estimators.problem import MaxEntProblem
from mcesid.loading import load
from mcesid.models.forecast import Forecast
from mcesid.models.model import DiscreteModel
from mcesid.validation import cross_validate

__version__ = "0.1.0"

__all__ = [
    "Constraint",
    "DiscreteModel",
    "Forecast",
    "HistoryPolicy",
    "InfeasibleError",
    "InputError",
    "Lattice",
    "Logs",
    "MaxEntProblem",
    "McesidWarning",
    "SequenceStatistic",
    "cross_validate",
    "features",
    "fit",
    "gaussian",
    "load",
    "plots",
    "read_logs",
    "reduce_logs",
]
