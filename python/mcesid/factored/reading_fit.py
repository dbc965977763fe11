"""Fitting the law of a real-valued column's readings."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from mcesid.base.arrays import Floats, Ints, starts_of, totals
from mcesid.base.kernels import core
from mcesid.factored.binning import CROWD
from mcesid.factored.factor_specs import FactorSpec
from mcesid.factored.inputs import Input
from mcesid.factored.panel import PanelSteps
from mcesid.factored.reading_law import STAYS, ReadingLaw, Slices, atom_of_each, present_readings
from mcesid.factored.regression_search import RegressionSearch, refitted_regression
from mcesid.factored.variables import Variable
from mcesid.spaces.rounding import decimals_of

_MOST_LEVELS = 20
_ROWS_A_LEVEL = 40
_OUTERMOST_SCORE = 2.6  # the normal score at which the outer levels begin
_SLICES_A_LEVEL = 8
_MOST_ATOMS = 4
_LEAST_ATOM_SHARE = 0.01
_ATOM_EXCESS = 4  # times the weight of the values beside it


def _recurring(numbers: Floats, weights: Floats) -> Floats:
    """The values that are far commoner than their neighbours, the commonest first."""
    values, places = np.unique(numbers, return_inverse=True)
    mass = totals(places, weights, 0)
    beside = np.maximum(np.append(mass[1:], 0), np.append(0, mass[:-1]))
    is_atom = mass >= np.maximum(_ATOM_EXCESS * beside, _LEAST_ATOM_SHARE * mass.sum())
    is_atom &= mass >= CROWD
    return values[is_atom][np.argsort(-mass[is_atom], kind="stable")]


def _atoms(readings: Floats, present: Floats, weights: Floats) -> Floats:
    """Staying comes first, so that a value that is both counts as the value."""
    has_moved = readings != present
    atoms = _recurring(readings[has_moved], weights[has_moved])[:_MOST_ATOMS]
    is_other = ~np.isnan(present) & ~np.isin(readings, atoms)
    stays = 0 in _recurring((readings - present)[is_other], weights[is_other])
    atoms = np.append(STAYS, atoms) if stays else atoms
    # The regression needs some readings to be left.
    is_enough = np.count_nonzero(atom_of_each(atoms, readings, present) < 0) >= CROWD
    return atoms if is_enough else atoms[:0]


def _level_edges(residuals: Floats, weights: Floats, resolution: float) -> Floats:
    """Even in normal scores, so that the tails are seen. The residuals are in rising order."""
    rows = len(residuals)
    levels = min(max(rows // _ROWS_A_LEVEL, 2), _MOST_LEVELS)
    outermost = min(-ndtri(min(_ROWS_A_LEVEL / rows, 0.5)), _OUTERMOST_SCORE)
    shares = ndtr(np.linspace(-outermost, outermost, levels - 1))
    edges = np.unique(residuals[np.searchsorted(weights.cumsum(), shares * weights.sum())])
    median = residuals[rows // 2]
    # Residuals within the resolution share a level, so that the logit does not explain them.
    edges = median + np.copysign(np.abs(edges - median).clip(min=resolution), edges - median)
    counts_below, firsts = np.unique(np.searchsorted(residuals, edges, "right"), return_index=True)
    return edges[firsts][(counts_below > 0) & (counts_below < rows)]


def _slices(residuals: Floats, weights: Floats, levels: Ints) -> Slices:
    """Each has the mean of its residuals, and as much of their variance as their range allows."""
    sizes = np.bincount(levels)
    counts = (sizes // CROWD).clip(1, _SLICES_A_LEVEL)
    firsts = starts_of(counts)
    ranks = np.arange(len(levels)) - starts_of(sizes)[levels]
    slices = firsts[levels] + ranks * counts[levels] // sizes[levels]
    mass = totals(slices, weights, 0)
    centres = totals(slices, weights * residuals, 0) / mass
    variances = totals(slices, weights * (residuals - centres[slices]) ** 2, 0) / mass
    ends = starts_of(np.bincount(slices))
    room = np.minimum(centres - residuals[ends[:-1]], residuals[ends[1:] - 1] - centres)
    half_widths = np.minimum(np.sqrt(3 * variances), room).clip(min=0)
    return Slices(firsts, mass / mass.sum(), np.maximum.accumulate(centres), half_widths)


def _residual_levels(
    residuals: Floats, weights: Floats, resolution: float
) -> tuple[Floats, Slices]:
    order = np.argsort(residuals, kind="stable")
    residuals, weights = residuals[order], weights[order]
    edges = _level_edges(residuals, weights, resolution)
    if len(edges):
        return edges, _slices(residuals, weights, np.searchsorted(edges, residuals))
    # A factor needs two levels, so the second is a copy of the greatest residual.
    levels = np.append(np.zeros(len(residuals), dtype=np.int64), 1)
    copied = np.append(residuals, residuals[-1])
    return copied[-1:] + resolution, _slices(copied, np.append(weights, weights.min()), levels)


def _bounds(column: Variable, readings: Floats) -> tuple[float, float]:
    """An extreme that recurs is a limit, and so is 0. Otherwise there is the range to spare."""
    low, high = np.asarray(column.axis.edges)[[0, -1]]
    bounds = []
    for extreme, far in ((readings.min(), 2 * low - high), (readings.max(), 2 * high - low)):
        if np.count_nonzero(readings == extreme) >= CROWD:
            bounds.append(float(extreme))
        else:
            bounds.append(0.0 if extreme * far <= 0 and low * high >= 0 else float(far))
    return min(bounds[0], float(low)), max(bounds[1], float(high))


def refitted_law(law: ReadingLaw, steps: PanelSteps, team: "core.Team") -> ReadingLaw:
    """With the mean of these steps, if they are enough to have one."""
    readings, present = steps.numbers(law.target), present_readings(law.target, steps)
    ordinary = PanelSteps(
        steps.panel, steps.indices[atom_of_each(law.atoms, readings, present) < 0]
    )
    if len(ordinary) < CROWD:
        return law
    return replace(law, mean=refitted_regression(law.mean, ordinary, law.target, team))


def fit_reading_law(
    steps: PanelSteps,
    variable: int,
    spec: FactorSpec,
    confounders: Sequence[Input],
    team: "core.Team",
    on_progress: Callable[[], None],
) -> ReadingLaw:
    schema = steps.panel.schema
    column, target = schema.variables[variable], schema.target(variable)
    readings, present = steps.numbers(target), present_readings(target, steps)
    # Atoms have no place in the order that a monotone effect keeps.
    atoms = np.zeros(0) if spec.monotone else _atoms(readings, present, steps.weights)
    is_ordinary = atom_of_each(atoms, readings, present) < 0
    ordinary = steps if is_ordinary.all() else PanelSteps(steps.panel, steps.indices[is_ordinary])
    search = RegressionSearch(ordinary, variable, spec, team, on_progress)
    mean = search.run(confounders)
    residuals = readings[is_ordinary] - mean.predict(ordinary, team)
    level_edges, slices = _residual_levels(residuals, ordinary.weights, search.resolution)
    return ReadingLaw(
        column=column,
        target=target,
        mean=mean,
        level_edges=level_edges,
        slices=slices,
        atoms=atoms,
        bounds=_bounds(column, readings),
        decimals=decimals_of(readings),
        surprise=1 / (float(steps.weights.sum()) + 2),
    )
