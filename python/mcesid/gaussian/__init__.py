"""Linear systems with Gaussian noise, where the recursion has a closed form."""

from mcesid.api.gaussian.fit import fit
from mcesid.api.gaussian.model import GaussianModel
from mcesid.api.gaussian.problem import MaxEntProblem
from mcesid.gaussian.controllers import PID
from mcesid.gaussian.forecast import Forecast
from mcesid.gaussian.policy import LinearPolicy

__all__ = ["PID", "Forecast", "GaussianModel", "LinearPolicy", "MaxEntProblem", "fit"]
