"""A model for each column, for logs with many columns, covariates or memory."""

from mcesid.factored.evaluation.forecast import FactoredForecast as Forecast
from mcesid.factored.model import FactoredModel, fit

__all__ = ["FactoredModel", "Forecast", "fit"]
