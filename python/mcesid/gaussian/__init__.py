"""Linear systems with Gaussian noise, where the recursion has a closed form."""

from mcesid.gaussian.controllers import PID
from mcesid.gaussian.fitting import fit
from mcesid.gaussian.forecast import GaussianForecast as Forecast
from mcesid.gaussian.model import GaussianModel
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.problem import MaxEntProblem
from mcesid.gaussian.process_model import ProcessModel

__all__ = [
    "PID",
    "Forecast",
    "GaussianModel",
    "LinearPolicy",
    "MaxEntProblem",
    "ProcessModel",
    "fit",
]
