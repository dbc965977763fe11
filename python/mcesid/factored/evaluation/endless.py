"""The steps that a simulation needs, to leave nothing out of an infinite horizon."""

import math
from dataclasses import replace

import numpy as np

from mcesid.base.errors import InputError
from mcesid.base.kernels import make_team
from mcesid.base.progress import ProgressCallback
from mcesid.evaluation.estimates import NO_END
from mcesid.factored.columns import FactoredColumns
from mcesid.factored.evaluation.logged_returns import logged_batch
from mcesid.factored.panel import Panel
from mcesid.factored.population import LONGEST_SIMULATION, Population
from mcesid.factored.simulation import Cohort, spread_starts
from mcesid.specs.policies import Policy
from mcesid.specs.question import Question

_PILOT = 1000  # episodes
_MARGIN = 3  # times the longest of those, which about one episode in a billion outlasts
_LONGEST_PILOT = LONGEST_SIMULATION // _MARGIN
_EARLIEST_STOP = 256  # the step from which a pilot is given up if its episodes end too slowly
_LEAST_WEIGHT = 1e-6  # of a discounted step


def _is_end_logged(population: Population, panel: Panel | None) -> bool:
    if population.data.schema.with_role("ending"):
        return True
    if population.until is None or panel is None:
        return population.until is not None
    moves = logged_batch(population, panel, np.flatnonzero(panel.logs.is_move))
    return bool(population.until(moves.advanced()).any())


def _lengths(
    cohort: Cohort, policy: Policy, on_progress: ProgressCallback
) -> tuple[float, float] | None:
    """The longest and the mean, or None if some episodes would outlast the pilot."""
    longest = total = 0
    for batch, _ in cohort.run(policy):
        on_progress("finding how long episodes last")
        longest = batch.step + 1
        total += len(batch)
        # At the rate of endings so far, this many would outlast the pilot.
        left_at_end = len(cohort) * (len(batch) / len(cohort)) ** (_LONGEST_PILOT / longest)
        if longest >= _EARLIEST_STOP and left_at_end >= 1:
            return None
    return longest, total / len(cohort)


def with_enough_steps(
    population: Population, question: Question, panel: Panel | None, on_progress: ProgressCallback
) -> Population:
    """Until every episode has ended, or else until the discount leaves nothing."""
    discount = question.discount
    if _is_end_logged(population, panel):
        rng = np.random.default_rng(question.seed)
        starts = spread_starts(population.starts.weights, _PILOT, rng)
        cohort = Cohort.at(population, starts, rng, make_team(question.threads))
        columns = FactoredColumns.of(population.data.schema)
        found = [
            _lengths(
                cohort,
                Policy.of(columns, policy, question.otherwise, name, population.steps),
                on_progress,
            )
            for name, policy in question.policies.items()
        ]
        if None not in found:
            longest, mean = np.max(np.array(found), axis=0)
            return replace(population, steps=_MARGIN * int(longest), usual_steps=float(mean))
    elif discount == 1:
        raise InputError(NO_END)
    if discount**LONGEST_SIMULATION > _LEAST_WEIGHT:
        raise InputError(
            f"The infinite horizon does not converge within {_LONGEST_PILOT:,} simulated steps. "
            'Give a lower discount or a finite horizon, or fit with family="discrete".'
        )
    steps = math.ceil(math.log(_LEAST_WEIGHT) / math.log(discount)) if discount else 1
    return replace(population, steps=steps)
