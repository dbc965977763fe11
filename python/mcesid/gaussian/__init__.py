"""Linear systems with Gaussian noise, where the recursion has a closed form."""

from mcesid.gaussian.fit import fit
from mcesid.gaussian.forecast import Forecast
from mcesid.gaussian.model import GaussianModel
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.problem import MaxEntProblem

__all__ = ["Forecast", "GaussianModel", "LinearPolicy", "MaxEntProblem", "fit"]
