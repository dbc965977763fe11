"""Fitting a model again to a part of its logs, with its terms and penalties held."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mcesid.base.kernels import core
from mcesid.factored.curvature import RoughNewtonCG
from mcesid.factored.factor import Factor
from mcesid.factored.model_data import FactoredData
from mcesid.factored.panel import Panel
from mcesid.factored.reading_fit import refitted_law
from mcesid.logs.episodes import Episodes

_MOST_ITERATIONS = 20
_TOLERANCE = 0.1  # of the Newton decrement that sampling gives, were every parameter free


def _refitted_factor(
    factor: Factor, variable: int, panel: Panel, team: "core.Team", on_progress: Callable[[], None]
) -> Factor:
    steps = panel.steps_of(variable)
    if not len(steps):
        return factor
    if factor.law is not None:
        panel.laws[variable] = refitted_law(factor.law, steps, team)
    objective = factor.design.objective(steps, steps.weights, team)
    tolerance = _TOLERANCE * math.sqrt(min(np.isfinite(factor.penalties).sum(), len(steps)))
    solver = RoughNewtonCG(objective, factor.theta)
    solution = solver.solve(factor.penalties, tolerance, _MOST_ITERATIONS, on_progress)
    return replace(factor, theta=solution.x, law=panel.laws.get(variable))


def refitted(
    data: FactoredData, logs: Episodes, team: "core.Team", on_progress: Callable[[], None]
) -> FactoredData:
    panel = Panel(data.schema, logs, data.laws)
    factors = {
        variable: _refitted_factor(factor, variable, panel, team, on_progress)
        for variable, factor in data.factors.items()
    }
    return replace(data, factors=factors, transitions=logs.transitions)
