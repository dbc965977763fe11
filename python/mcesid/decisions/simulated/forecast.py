"""Answers to what-if questions, from simulated episodes."""

import numpy as np
import pandas as pd

from mcesid.decisions.answer import NO_INTERVAL, Answer
from mcesid.decisions.simulated.tally import Tally
from mcesid.logs.segments import ENDED


class Forecast(Answer):
    """What a factored model expects of a policy. `FactoredModel.what_if` makes one."""

    _baseline: "Forecast | None"

    def __init__(
        self,
        tally: Tally,
        evidence: pd.DataFrame,
        errors: list[float],
        doubts: list[str],
        baseline: "Forecast | None",
    ) -> None:
        self._schema, self._steps = tally.scenario.data.schema, tally.scenario.steps
        self._evidence, self._errors, self._doubts = evidence, errors, doubts
        self._baseline, self._check, self._question = baseline, None, {}
        self._episodes, self._value = tally.episodes, None if tally.payoff is None else tally.mean
        self._marginals = {
            own: tally.marginal(own) for own in self._schema.with_role("observation")
        }
        self._outcomes = tally.outcomes / tally.episodes
        self._unfinished = float(self._outcomes[0])

    def _notes(self) -> list[tuple[str, str]]:
        lines = [NO_INTERVAL] * (self._check is None and self._has_value)
        lines += [self._endings_line()] * (self._schema.outcomes is not None)
        lines += [self._unfinished_line()] * bool(self._schema.with_role("ending"))
        subjects = zip(("the value", "the difference"), self._errors, strict=False)
        errors = [f"{error:.2g} in {name}" for name, error in subjects] * self._has_value
        errors.append(f"at most {0.5 / self._episodes**0.5:.2g} in a probability")
        return [
            *lines,
            ("Simulated", f"{self._episodes:,} episodes"),
            ("Monte Carlo", f"standard error {', '.join(errors)}"),
        ]

    @property
    def episodes(self) -> int:
        """How many were simulated under each policy."""
        return self._episodes

    @property
    def monte_carlo_error(self) -> float:
        """The standard error of the value that is due to simulation. The interval includes it."""
        return self._errors[0]

    @property
    def difference_monte_carlo_error(self) -> float | None:
        """The same for the difference, if there is a baseline."""
        return None if self._baseline is None else self._errors[1]

    @property
    def endings(self) -> "pd.Series[float]":
        """The probability of each way of ending by the horizon. With `unfinished` they sum to 1."""
        names = (self._schema.outcomes or [ENDED]) * bool(self._schema.with_role("ending"))
        index = pd.Index(names, name="outcome", tupleize_cols=False)
        return pd.Series(self._outcomes[1:][: len(names)], index, np.float64, "probability")

    def marginal(self, column: str | int = 0) -> pd.DataFrame:
        """The probability of each level of one observation column, with a row a step.

        An episode that has ended stays where it ended, so rows sum to 1.

        Args:
            column: Its name or position. A bin is headed by the reading that stands for it.
        """
        names = {i: self._schema.variables[own].name for i, own in enumerate(self._marginals)}
        variable = self._schema.column(names.get(column, column), "marginal", "observation")  # type: ignore[arg-type]
        return self._schema.variables[variable].frame(self._marginals[variable]).rename_axis("step")

    @property
    def evidence(self) -> pd.DataFrame:
        """The actions that the policy takes, with those that the logs support least first.

        `expected_visits` is how often an episode takes one, and `logging_probability` is the mean
        chance that the logging policy would have, at those steps. `thin_visits` counts the visits
        at which that chance is too small for the logs to show the result.
        """
        return self._evidence.copy()

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt the answer: thin evidence, covariates, and with logs memory too."""
        return self._doubts + ([] if self._check is None else self._check.warnings)
