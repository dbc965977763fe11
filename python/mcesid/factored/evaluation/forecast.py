"""The forecast of a factored model."""

from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.errors import InputError
from mcesid.evaluation.charts import likeliest_plot, ordered_plot
from mcesid.evaluation.estimates import NO_STEPS
from mcesid.evaluation.forecast import FORECAST_CAPTION, Forecast, as_endings
from mcesid.factored.evaluation.estimates import FactoredEstimates, SimulatedOutlook
from mcesid.factored.variables import Variable
from mcesid.reports.charts import MOST_PLOTS, Chart, Plot, Scale
from mcesid.reports.sections import Fact


def level_scale(column: Variable, label: str) -> tuple[Scale, Floats]:
    """An axis for a column, and where each of its levels goes along it."""
    if column.is_numeric:
        return Scale(label), column.axis.values.astype(np.float64)
    places = column.positions[:-1].astype(np.float64)
    return Scale(label, column.display_axis.text, column.levels), places


class FactoredForecast(Forecast[SimulatedOutlook]):
    """What a factored model expects of a policy, from simulated episodes."""

    _estimates: FactoredEstimates

    @property
    def episodes(self) -> int:
        """How many were simulated under each policy."""
        return self._outlook.episodes

    @property
    def monte_carlo_error(self) -> float:
        """The standard error of the value that is due to simulation. The interval includes it."""
        return float(self._estimates.monte_carlo_errors[0])

    @property
    def difference_monte_carlo_error(self) -> float | None:
        """The same for the difference, if there is a baseline."""
        return float(self._estimates.monte_carlo_errors[1]) if self._has_baseline else None

    @property
    def unfinished(self) -> float:
        return float(self._outlook.outcome_shares[0])

    @property
    def endings(self) -> "pd.Series[float]":
        outlook = self._outlook
        return as_endings(dict(zip(outlook.endings, outlook.outcome_shares[1:], strict=True)))

    def marginal(self, column: str | int = 0) -> pd.DataFrame:
        """The probability of each level of one observation column, with a row a step.

        An episode that has ended stays where it ended, so rows sum to 1.

        Args:
            column: Its name or position. A bin is headed by the reading that stands for it.
        """
        if self._steps is None:
            raise InputError(NO_STEPS)
        schema, marginals = self._outlook.schema, self._outlook.marginals
        by_position: dict[str | int, str] = {
            position: schema.variables[variable].name for position, variable in enumerate(marginals)
        }
        variable = schema.index_of(by_position.get(column, column), "marginal", "observation")
        return schema.variables[variable].frame(marginals[variable]).rename_axis("step")

    @property
    def evidence(self) -> pd.DataFrame:
        """The actions that the policy takes, with those that the logs support least first.

        `expected_visits` is how often an episode takes one, and `logging_probability` is the mean
        probability that the logging policy would have, at those steps. `thin_visits` counts the
        visits at which that is too small for the logs to show the result.
        """
        return self._outlook.evidence.copy()

    def _further_facts(self) -> list[Fact]:
        errors = []
        if self._has_value:
            errors.append(f"{self.monte_carlo_error:.2g} in the value")
        if self._has_value and self._has_baseline:
            errors.append(f"{self.difference_monte_carlo_error:.2g} in the difference")
        errors.append(f"at most {0.5 / self.episodes**0.5:.2g} in a probability")
        length = f" of up to {self._estimates.steps:,} steps" if self._steps is None else ""
        return [
            ("Simulated", f"{self.episodes:,} episodes{length}"),
            ("Monte Carlo", f"standard error {', '.join(errors)}"),
        ]

    def _further_fields(self) -> dict[str, Any]:
        names = "episodes", "monte_carlo_error", "difference_monte_carlo_error"
        return {name: getattr(self, name) for name in names}

    def _column_plot(self, variable: int) -> Plot:
        column = self._outlook.schema.variables[variable]
        baseline = self._baseline_outlook
        probabilities = self._outlook.marginals[variable]
        compared = None if baseline is None else baseline.marginals[variable]
        if not column.axis.is_ordered:
            return likeliest_plot(probabilities, compared, column.axis.text, column.name)
        scale, places = level_scale(column, column.name)
        return ordered_plot(probabilities, compared, places, scale)

    def _chart(self) -> Chart:
        plots = list(map(self._column_plot, list(self._outlook.marginals)[:MOST_PLOTS]))
        return Chart(plots, FORECAST_CAPTION, height=max(5 / len(plots), 2.0))
