"""The discrete family: systems whose states and actions are enumerated, as in a tabular MDP."""

from mcesid.tabular.evaluation.forecast import DiscreteForecast as Forecast
from mcesid.tabular.fitting.fit import fit

__all__ = ["Forecast", "fit"]
