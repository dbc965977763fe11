"""Choosing a regression's terms, by forward selection with the Bayesian information criterion.

The loss is Huber's, so that a rare jump, such as a collision, does not bend the ordinary steps.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import scipy.linalg

from mcesid.base.arrays import Floats, totals
from mcesid.base.kernels import core
from mcesid.factored.factor_specs import FactorSpec
from mcesid.factored.inputs import Input
from mcesid.factored.panel import PanelSteps
from mcesid.factored.regression import Regression, Spline, SplineTerm, inputs_in, spline_design

_HUBER = 1.345  # robust deviations, which loses 5% of the efficiency on normal residuals
_MAD_SCALE = 1.4826  # from a median absolute deviation to a normal standard deviation
_RESOLUTION = 0.02  # of a typical change
_RIDGE = 0.01  # of a row, which settles overlapping and unlogged functions
_REWEIGHTINGS = 3
_FINAL_REWEIGHTINGS = 8

_KNOTS = 2, 5, 12, 24
_SEARCHED_ROWS = 2**13
_MAX_ROUNDS = 6
_SHORTLIST = 12
_PAIRED_INPUTS = 6
_MAX_TERM_FUNCTIONS = 150
_MAX_FUNCTIONS = 500


def _size(term: SplineTerm) -> int:
    return math.prod(len(spline.knots) + 1 for spline in term)


def _solved(gram: Floats, moments: Floats) -> Floats:
    """The first function is the intercept, which has no ridge."""
    ridge = np.full(len(moments), _RIDGE + 1e-12 * gram.diagonal().max())
    ridge[0] = 0
    factor = scipy.linalg.cho_factor(gram + np.diag(ridge), check_finite=False)
    return np.asarray(scipy.linalg.cho_solve(factor, moments, check_finite=False))


class _HuberFit:
    """Iteratively reweighted least squares, on some steps.

    Attributes:
        resolution: Residuals count as noise of at least this size. A system with none would
            otherwise take in every input, each for a gain that no forecast could show.
    """

    def __init__(
        self, steps: PanelSteps, target: Input, origin: Input | None, team: "core.Team"
    ) -> None:
        self._steps = steps
        self._team = team
        self.numbers = cache(steps.numbers)
        self._targets = self.numbers(target)
        if origin is not None:
            self._targets = self._targets - np.nan_to_num(self.numbers(origin))
        deviations = self._targets - np.median(self._targets)
        # The median is 0 where most changes are alike, and the mean is swayed by rare jumps.
        typical = max(np.median(np.abs(deviations)), np.abs(deviations).mean() / 10) or 1.0
        self.resolution = _RESOLUTION * float(typical)
        self._reweight(deviations)

    def _reweight(self, residuals: Floats) -> None:
        scale = max(_MAD_SCALE * np.median(np.abs(residuals)), self.resolution)
        self.residuals = residuals
        self.robustness = _HUBER * scale / np.maximum(np.abs(residuals), _HUBER * scale)
        self.weights = self._steps.weights * self.robustness

    def normal_equations(
        self, terms: tuple[SplineTerm, ...], targets: Floats
    ) -> tuple[Floats, Floats]:
        columns = list(map(self.numbers, inputs_in(terms)))
        sums = spline_design(terms).normal_equations(columns, self.weights, targets, self._team)
        return sums[:-1], sums[-1]

    def fit(self, terms: tuple[SplineTerm, ...], reweightings: int) -> Floats:
        design = spline_design(terms)
        columns = list(map(self.numbers, inputs_in(terms)))
        for _ in range(reweightings):
            theta = _solved(*self.normal_equations(terms, self._targets))
            fitted = design.predict(columns, len(self._steps), theta, self._team)
            self._reweight(self._targets - fitted)
        return theta

    def dispersions(self) -> tuple[float, float]:
        """What noise takes from the squared error for each function, of a step or an episode."""
        scores = self.robustness * self.residuals
        mass = self.weights.sum()
        of_steps = max(self._steps.weights @ scores**2 / mass, self.resolution**2)
        units = self._steps.units
        if units is None:
            return of_steps, of_steps
        unit_scores = totals(units, self._steps.weights * scores, 0)
        of_episodes = float((unit_scores**2).sum() / mass)
        return of_steps, max(of_steps, of_episodes)


def refitted_regression(
    regression: Regression, steps: PanelSteps, target: Input, team: "core.Team"
) -> Regression:
    huber = _HuberFit(steps, target, regression.origin, team)
    return replace(regression, theta=huber.fit(regression.terms, _FINAL_REWEIGHTINGS))


class RegressionSearch:
    def __init__(
        self,
        steps: PanelSteps,
        variable: int,
        spec: FactorSpec,
        team: "core.Team",
        on_progress: Callable[[], None],
    ) -> None:
        self._steps = steps
        self._schema = schema = steps.panel.schema
        self._variable = variable
        self._spec = spec
        self._team = team
        self._on_progress = on_progress
        self._sample = steps.sample(_SEARCHED_ROWS)
        moves = schema.variables[variable].has_next and spec.allows(variable)
        self._origin = Input(variable) if moves else None
        self._huber = _HuberFit(self._sample, schema.target(variable), self._origin, team)
        self._splines = cache(self._splines_of)
        self._promising: list[Input] = []

        central = [input_ for input_ in self._inputs(0) if schema.is_central(input_, variable)]
        main_effects = [[input_] for input_ in central]
        groups = [] if isinstance(spec.interactions, int) else spec.interactions
        self._terms = ((), *self._coarsest([*main_effects, *groups]))

    def run(self, confounders: Sequence[Input]) -> Regression:
        # The past can stand in for a curve in the present, so the present is tried first.
        self._round(with_past=False)  # which ranks the inputs for interactions
        for with_past in (False, True):
            for _ in range(_MAX_ROUNDS):
                if not self._round(with_past):
                    break
        main_effects = self._coarsest([confounder] for confounder in confounders)
        adjusting = [term for term in main_effects if term not in self._terms]
        terms = (*self._terms, *adjusting)
        huber = self._huber
        if self._sample is not self._steps:
            target = self._schema.target(self._variable)
            huber = _HuberFit(self._steps, target, self._origin, self._team)
        theta = huber.fit(terms, _FINAL_REWEIGHTINGS)
        return Regression(terms, theta, self._origin, len(adjusting))

    @property
    def resolution(self) -> float:
        return self._huber.resolution

    def _round(self, with_past: bool) -> bool:
        """Whether it added a term."""
        self._on_progress()
        self._huber.fit(self._terms, _REWEIGHTINGS)
        return self._add_best(self._candidates(with_past))

    def _inputs(self, history: int) -> list[Input]:
        return self._spec.inputs_of(self._schema, self._variable, history)

    def _splines_of(self, input_: Input) -> list[Spline]:
        """From the coarsest. Knots are the labels of bins, so that none is a person's reading."""
        column = self._schema.variables[input_.variable]
        amounts = column.amounts[:-1][column.counts > 0]
        if input_.is_change or len(amounts) < 2:
            spread = float(f"{np.nan_to_num(self._huber.numbers(input_)).std():.1g}")
            return [Spline(input_, (0.0, spread or 1.0))]
        if not column.axis.is_ordered:
            return [Spline(input_, tuple(column.amounts[:-1].tolist()))]
        if column.is_real:
            amounts[[0, -1]] = np.asarray(column.axis.edges)[[0, -1]]
        counts = dict.fromkeys(min(count, len(amounts)) for count in _KNOTS)
        places = [np.linspace(0, len(amounts) - 1, count).round().astype(int) for count in counts]
        return [Spline(input_, tuple(amounts[chosen].tolist())) for chosen in places]

    def _coarsest(self, groups: Iterable[Sequence[Input]]) -> list[SplineTerm]:
        terms = [tuple(self._splines(input_)[0] for input_ in sorted(group)) for group in groups]
        return [term for term in terms if _size(term) <= _MAX_FUNCTIONS]

    def _candidates(self, with_past: bool) -> list[SplineTerm]:
        used = inputs_in(self._terms)
        inputs = self._inputs(self._spec.history_to_try(used, self._steps.panel.logs))
        inputs = [input_ for input_ in inputs if with_past or not self._schema.is_past(input_)]
        terms: list[SplineTerm] = [
            (spline,) for input_ in inputs for spline in self._splines(input_)
        ]
        interactions = [term for term in self._terms if len(term) > 1]
        limit = self._spec.interactions
        if isinstance(limit, int) and len(interactions) < limit:
            paired = list(dict.fromkeys(used + self._promising))[: len(used) + _PAIRED_INPUTS]
            for first, second in itertools.combinations(sorted(paired), 2):
                terms += itertools.product(self._splines(first)[:2], self._splines(second)[:2])
            for pair, third in itertools.product(interactions, used):
                if len(pair) == 2 and third not in inputs_in((pair,)):
                    terms.append(tuple(sorted((*pair, self._splines(third)[0]))))
        return [
            term
            for term in dict.fromkeys(terms)
            if term not in self._terms and _size(term) <= _MAX_TERM_FUNCTIONS
        ]

    def _add_best(self, candidates: list[SplineTerm]) -> bool:
        """Each is screened alone, and the best are then tested beside the terms in use."""
        huber = self._huber
        of_steps, of_episodes = huber.dispersions()
        log_rows = math.log(self._sample.weights.sum() + 1)
        price = math.log((len(candidates) + 1) * len(self._schema.order))

        def net_gain(term: SplineTerm, explained: float) -> float:
            """In nats."""
            variables = [spline.input.variable for spline in term]
            is_lasting = any(map(self._schema.may_identify_episodes, variables))
            freedom = math.prod(len(spline.knots) - 1 for spline in term)
            dispersion = of_episodes if is_lasting else of_steps
            return (explained / dispersion - freedom * log_rows) / 2 - price

        screened = {}
        for term in candidates:
            gram, moments = huber.normal_equations(((), term), huber.residuals)
            screened[term] = net_gain(term, float(moments @ _solved(gram, moments)))
        ranking = sorted(candidates, key=lambda term: -screened[term])
        self._promising = inputs_in(tuple(term for term in ranking if len(term) == 1))
        return self._admit(ranking[:_SHORTLIST], net_gain)

    def _admit(
        self, shortlist: list[SplineTerm], net_gain: Callable[[SplineTerm, float], float]
    ) -> bool:
        terms = (*self._terms, *shortlist)
        gram, moments = self._huber.normal_equations(terms, self._huber.residuals)
        ends = np.cumsum(list(map(_size, terms)))
        functions_of = dict(zip(terms, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))

        def explained_by(chosen: tuple[SplineTerm, ...]) -> float:
            functions = np.concatenate([functions_of[term] for term in chosen])
            theta = _solved(gram[np.ix_(functions, functions)], moments[functions])
            return float(moments[functions] @ theta)

        count = len(self._terms)
        while shortlist and sum(map(_size, self._terms)) < _MAX_FUNCTIONS:
            so_far = explained_by(self._terms)
            gains = {
                term: net_gain(term, explained_by((*self._terms, term)) - so_far)
                for term in shortlist
            }
            shortlist = sorted((term for term in gains if gains[term] > 0), key=gains.__getitem__)
            if shortlist:
                self._terms += (shortlist.pop(),)
        return len(self._terms) > count
