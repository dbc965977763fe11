"""A what-if question, simulated until the Monte Carlo error is small beside the doubt in the logs.

Episodes come in twins that share a start. That tells the variance between starts from the variance
of the draws.
"""

import math
from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.decisions.answer import Check
from mcesid.decisions.memory_tests import warnings_of
from mcesid.decisions.simulated.diagnosis import REMEDIES, CodedLogs
from mcesid.decisions.simulated.evidence import evidence_table, thin_evidence
from mcesid.decisions.simulated.forecast import Forecast
from mcesid.decisions.simulated.influence import Influence, influence_of
from mcesid.decisions.simulated.tally import Taken, Tally
from mcesid.factored.policies import Policy
from mcesid.factored.rewards import Payoff
from mcesid.factored.scenario import Scenario
from mcesid.factored.simulation import Cohort, spread_starts

_Z = 1.959964
_ERROR_SHARE = 0.25  # of the standard error, which then widens an interval by 3%
_COHORT, _FEWEST_EPISODES = 10_000, 200
_CELLS_KEPT, _MOST_CELLS = 4e7, 3e8  # a cell is one variable at one step of one episode


def _bounded_interval(
    value: float, model_value: float, error: float, totals: Floats
) -> tuple[float, float]:
    """Wilson's interval over the range of the totals, which leans away from a near bound."""
    low, span = float(totals.min()), float(np.ptp(totals))
    if not span or not error:
        return value - _Z * error, value + _Z * error
    share, usual = (value - low) / span, (model_value - low) / span
    pull = (_Z * error / span) ** 2 / (usual * (1 - usual))
    reach = math.sqrt(pull * max(share * (1 - share), 0) + pull**2 / 4)
    lower, upper = (low + span * (share + pull / 2 + own) / (1 + pull) for own in (-reach, reach))
    return min(lower, value), max(upper, value)


@dataclass(frozen=True)
class _Spread:
    """Of the value, or of the difference."""

    between_starts: float
    of_an_episode: float
    of_the_mean: float  # the Monte Carlo variance

    @classmethod
    def of(cls, cohorts: list[Floats], starts: int) -> "_Spread":
        twins = np.concatenate(cohorts).reshape(-1, 2)
        within = float(np.mean(np.diff(twins) ** 2)) / 2
        between = max(float(twins.mean(axis=1).var()) - within / 2, 0.0)
        # In one cohort, how often a start is used has a variance of at most a quarter.
        uneven = sum(min(len(own) / 2, starts / 4) for own in cohorts)
        return cls(
            between, between + within, within / twins.size + between * uneven / len(twins) ** 2
        )


class WhatIf:
    def __init__(
        self,
        scenario: Scenario,
        policies: list[Policy],
        payoff: Payoff | None,
        discount: float,
        seed: int,
        team: "core.Team",
    ) -> None:
        self._scenario, self._data, self._team = scenario, scenario.data, team
        self._tallies = [Tally(scenario, own, payoff, discount) for own in policies]
        self._rng = np.random.default_rng(seed)
        # The value, and then the difference, in terms of each policy's value.
        self._contrasts = np.array([[1, 0], [1, -1]])[: len(policies), : len(policies)]

    def _simulate(
        self, episodes: float, on_progress: ProgressCallback, keep: bool = False
    ) -> list[list[Taken]]:
        weights = self._scenario.starts.weights
        starts = spread_starts(weights, math.ceil(episodes / 2), self._rng).repeat(2)
        cohort = Cohort.at(self._scenario, starts, self._rng, self._team)
        return [own.add(cohort, on_progress, keep) for own in self._tallies]

    def _spreads(self) -> list[_Spread]:
        cohorts = list(zip(*(own.totals for own in self._tallies), strict=True))
        starts = len(self._scenario.starts.weights)
        return [_Spread.of([own @ totals for totals in cohorts], starts) for own in self._contrasts]

    def _variances(self, influence: Influence | None, steps: float) -> list[float]:
        """Those that the logs leave. Without logs, those of a mean over as many steps stand in."""
        episodes, spreads = self._scenario.starts.weights.sum(), self._spreads()
        if influence is None:
            return [own.of_an_episode * steps / self._data.transitions for own in spreads]
        return [
            float(contrast @ influence.covariance @ contrast) + own.between_starts / episodes
            for contrast, own in zip(self._contrasts, spreads, strict=True)
        ]

    def answer(
        self, logs: CodedLogs | None, episodes: int | None, on_progress: ProgressCallback
    ) -> tuple[Forecast, Check | None]:
        data, first = self._data, self._tallies[0]
        variables = len(data.schema.variables) * len(self._tallies)
        affordable = max(_CELLS_KEPT / variables / max(self._scenario.steps, 1), _FEWEST_EPISODES)
        runs = self._simulate(
            min(episodes or math.inf, _COHORT, affordable), on_progress, keep=True
        )
        steps = max(sum(len(own.batch) for own in runs[0]) / first.episodes, 1)
        tables = [evidence_table(data, own, first.episodes, self._team) for own in runs]
        influence = None
        if logs is not None and first.payoff is not None:
            influence = influence_of(
                data, logs.panel, runs, first.episodes, self._team, on_progress
            )
        del runs
        while (
            missing := (episodes or self._wanted(influence, steps, variables)) - first.episodes
        ) > 0:
            self._simulate(
                min(missing if episodes else max(missing, _COHORT / 4), 4 * _COHORT), on_progress
            )

        errors, doubts = (
            [math.sqrt(own.of_the_mean) for own in self._spreads()],
            self._scenario.doubts(),
        )
        for subject, table in zip(("The forecast", "The baseline"), tables, strict=False):
            doubts += thin_evidence(data, table, subject)
        is_idle = not any(own.any() for tally in self._tallies for own in tally.totals)
        if is_idle and first.payoff is not None and self._scenario.steps:
            doubts.append(
                "The reward added up to 0 in every simulated episode. Check the labels that it "
                "compares with, and read 'next_' and a column's name to pay on reaching a level."
            )
        forecast = None
        for tally, table in zip(self._tallies[::-1], tables[::-1], strict=True):
            forecast = Forecast(tally, table, errors, doubts, forecast)
        assert forecast is not None
        if logs is None or influence is None:
            return forecast, None
        on_progress("testing for memory")
        return forecast, self._checked(influence, steps, warnings_of(logs.findings, REMEDIES))

    def _wanted(self, influence: Influence | None, steps: float, variables: int) -> float:
        """The episodes that make the Monte Carlo error small enough, if they are affordable."""
        done, pairs = (
            self._tallies[0].episodes,
            zip(self._spreads(), self._variances(influence, steps), strict=True),
        )
        factor = max(
            own.of_the_mean / (_ERROR_SHARE**2 * doubt) if doubt else 0 for own, doubt in pairs
        )
        return min(max(done * factor, _COHORT), _MOST_CELLS / variables / steps)

    def _checked(self, influence: Influence, steps: float, warnings: list[str]) -> Check:
        totals = [np.concatenate(own.totals) for own in self._tallies]
        values = self._contrasts @ [
            np.clip(own.mean() + correction, own.min(), own.max())
            for own, correction in zip(totals, influence.corrections, strict=True)
        ]
        errors = np.sqrt(
            np.add(self._variances(influence, steps), [own.of_the_mean for own in self._spreads()])
        )
        intervals = [
            _bounded_interval(
                float(values[0]), float(totals[0].mean()), float(errors[0]), totals[0]
            )
        ]
        intervals += [
            (float(v - _Z * e), float(v + _Z * e))
            for v, e in zip(values[1:], errors[1:], strict=True)
        ]
        return Check(values.tolist(), intervals, warnings)
