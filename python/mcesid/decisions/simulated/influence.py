"""How a simulated value depends on each logged step: its correction, and its variance.

The value's gradient in a factor's parameters comes from the simulated steps, each weighted by what
was earned after it. With u that gradient over the penalised curvature, a logged step moves the
value by its log-likelihood's slope along u. The slopes' sum undoes the penalty's shrinkage, to
first order, and their scatter between episodes is the sampling variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from mcesid.base.arrays import Bools, Floats, totals
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.decisions.simulated.tally import Taken
from mcesid.factored.factor import Factor, Term
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData
from mcesid.factored.panel import Panel
from mcesid.factored.search import MOST_CELLS, WEAK_PENALTY, Views, smooth_blocks
from mcesid.factored.variables import Codes
from mcesid.optimise.quadratic_model import finite_part

_ACCURACY = 0.03  # of each linear solve
_MODIFIER_PENALTY = 16 * WEAK_PENALTY


@dataclass(frozen=True)
class Influence:
    corrections: Floats  # of each policy's value
    covariance: Floats  # between those values, from the fitted parameters


def _loosened(data: FactoredData, variable: int, views: Views) -> Factor:
    """The same conditional, with idle terms for what the fit may wrongly have left out.

    What the logger reacts to may confound, however little it seems to matter, so it is allowed for
    as finely as the logger was found to see it. The action may also work differently at each of its
    values and at each present level.
    """
    schema, factor = data.schema, data.factors[variable]
    if schema.variables[variable].role == "action":
        return factor
    design, loggers = factor.design, data.factors_of("action")
    allowed = [
        own
        for own in schema.inputs_of(variable, data.kept_steps)
        if own.variable in data.parents.get(variable, [own.variable])
    ]
    actions = [own for own in allowed if own.variable in loggers and own.lag == 0]
    watched = {own for logger in loggers.values() for own in logger.design.inputs} | {design.origin}
    causes = [own for own in allowed if own in watched and own not in actions]
    confounders = [Term(views.of([own])) for own in causes] + [
        Term(views.of(term.inputs), term.depth)
        for logger in loggers.values()
        for term in logger.design.terms
        if term.inputs and set(term.inputs) <= set(causes)
    ]
    # A shift of a whole table must cost no more than the action's term, or that takes the credit.
    # An interaction is held tighter, since most of its cells were never logged.
    added = {own: WEAK_PENALTY / (own.size if len(own.views) == 1 else 1) for own in confounders}
    added |= {Term(views.of([one, own])): _MODIFIER_PENALTY for one in actions for own in causes}
    added = {term: own for term, own in added.items() if term.cells <= MOST_CELLS}
    is_smooth = smooth_blocks(design.outcome)[design.outcome.block_of]
    penalties = [np.tile(np.where(is_smooth, own, np.inf), t.size) for t, own in added.items()]
    flat = np.concatenate([factor.penalties, *penalties])
    theta = np.pad(factor.theta, (0, len(flat) - len(factor.theta)))
    return Factor(replace(design, terms=(*design.terms, *added)), theta, flat)


class _Simulated:
    """All the steps of a cohort, in which episodes 2i and 2i + 1 share a start."""

    def __init__(self, steps: Sequence[Taken], episodes: int) -> None:
        self.read = cache(lambda own: np.concatenate([step.batch.read(own) for step in steps]))
        self.is_logged: Bools = np.concatenate([step.is_logged for step in steps])
        to_come, weights = np.zeros(episodes), []
        for step in reversed(steps):
            own = step.batch.episodes
            to_come[own] += step.paid
            # The twin's earnings are independent of this step's draws, so they only cancel noise.
            weights.append((to_come[own] - to_come[own ^ 1]) / episodes)
        self.weights = np.concatenate(weights[::-1])

    def gradient(self, data: FactoredData, factor: Factor, team: "core.Team") -> Floats:
        schema, target = data.schema, factor.design.target
        is_drawn = (self.read(target) < factor.design.outcome.levels) & (self.weights != 0)
        if schema.variables[target.variable].role == "action":
            is_drawn &= self.is_logged
        if target.variable == schema.arrival and schema.ending is not None:
            is_drawn &= self.read(Input(schema.ending)) == 0
        if not len(rows := np.flatnonzero(is_drawn)):
            return np.zeros_like(factor.theta)

        def read(own: Input) -> Codes:
            return self.read(own)[rows]

        loss = factor.design.objective(read, read(target), self.weights[rows], team)
        return -loss(factor.theta).gradient * (factor.penalties < np.inf)


def influence_of(
    data: FactoredData,
    panel: Panel,
    runs: Sequence[Sequence[Taken]],
    episodes: int,
    team: "core.Team",
    on_progress: ProgressCallback,
) -> Influence:
    """`runs` has the steps of one cohort under each policy."""
    slopes, views = np.zeros((len(runs), len(panel.logs.segment))), Views(data.schema)
    by_curvature, by_prior = np.zeros((2, len(runs), len(runs)))
    simulated = [_Simulated(own, episodes) for own in runs if own]
    for variable in data.factors if simulated else ():
        on_progress(f"checking {data.schema.variables[variable].name} against the logs")
        factor, steps = _loosened(data, variable, views), panel.steps_of(variable)
        gradients = np.array([own.gradient(data, factor, team) for own in simulated])
        if not gradients.any():
            continue
        design, outcomes = factor.design, steps.read(factor.design.target)
        here = design.objective(steps.read, outcomes, steps.weights, team)(factor.theta)
        # Solving for the difference keeps it accurate when it is small beside the values.
        change = np.eye(len(runs)) - np.eye(len(runs), k=1)
        solved = [here.solve(own, factor.penalties, _ACCURACY) for own in change @ gradients]
        directions, rows = np.linalg.solve(change, solved), design.rows(steps.read, len(steps))
        for own, direction in zip(slopes, directions, strict=True):
            along = core.FactorConditional(design.kernel, direction)
            own[steps.indices] += factor.kernel.slopes(along, rows, outcomes, team)
        by_curvature += directions @ np.transpose([here.times(own) for own in directions])
        by_prior += directions * finite_part(factor.penalties) @ directions.T
    counts = panel.logs.count
    if panel.units is None:
        by_scatter = slopes * counts @ slopes.T
    else:
        sums = np.array([totals(panel.units, own, 0) for own in slopes])
        by_scatter = (
            np.atleast_2d(np.cov(sums)) * sums.shape[1] if sums.shape[1] > 1 else 0 * by_prior
        )
    # The scatter allows for dependence within episodes, and the curvature for events too rare to
    # have been logged. Whichever is the larger in a direction is used there.
    excess, axes = np.linalg.eigh(by_scatter - by_curvature)
    return Influence(slopes @ counts, by_curvature + axes * excess.clip(min=0) @ axes.T + by_prior)
