"""The terms that a factor has during its search: their fit, their penalties and their pruning.

The penalties maximise the Laplace approximation to the marginal likelihood (empirical Bayes), and
a term leaves if the fit would hardly miss it (backward elimination).
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from mcesid.base.arrays import Bools, Floats, ratio
from mcesid.base.kernels import core
from mcesid.factored.bases import BLOCKS, TREND, OutcomeBasis
from mcesid.factored.confounders import with_adjusting_terms
from mcesid.factored.curvature import RoughNewtonCG, degrees_of_freedom, with_curvature_of
from mcesid.factored.factor import Design, Factor, FactorObjective, FactorTerm
from mcesid.factored.inputs import Input
from mcesid.factored.panel import PanelSteps
from mcesid.optimise.quadratic_model import Objective, finite_part
from mcesid.optimise.report import Solution

_MIN_PENALTY = 0.02
_MAX_PENALTY = 1e6
# A block is switched off once it has fewer effective parameters, and a smaller Σ θ², than these.
_MIN_FREEDOM = 0.05
_MIN_SQUARED_NORM = 1e-3
# On the Newton decrement, in units of its sampling noise.
_UPDATE_TOLERANCE = 2.0  # before the penalties are updated
_FINAL_TOLERANCE = 0.25
_MAX_REFIT_ITERATIONS = 12
_MAX_FINAL_ITERATIONS = 60
_FINAL_PENALTY_UPDATES = 2
# A term that gains this many times its cost, by the diagonal curvature, is spared the exact test.
_CLEAR_MARGIN = 4


@dataclass
class ActiveTerm:
    """The state of a term in the model."""

    theta: Floats  # [functions of the inputs, functions of the outcome]
    penalties: Floats  # one a block
    max_penalties: Floats = field(default_factory=lambda: np.full(BLOCKS, np.inf))
    is_optional: bool = True
    is_ramp: bool = False  # of a monotone effect
    price: float = 0.0  # in nats, for having been picked from many


class ActiveSet:
    """The curvature of a fit to more steps than `sample` is taken from `sample`."""

    def __init__(
        self,
        target: Input,
        outcome: OutcomeBasis,
        sample: PanelSteps,
        team: "core.Team",
        on_progress: Callable[[], None],
    ) -> None:
        self.terms: dict[FactorTerm, ActiveTerm] = {}
        self.pruned: set[FactorTerm] = set()
        self.outcome = outcome
        self._target = target
        self._sample = sample
        self._team = team
        self._on_progress = on_progress
        self._decrement_noise = 3.0  # what sampling alone gives; a guess until the first update

    @property
    def inputs(self) -> set[Input]:
        return {input_ for term in self.terms for input_ in term.inputs}

    @property
    def interactions(self) -> set[tuple[Input, ...]]:
        """The inputs of each, whatever its depths."""
        return {term.inputs for term in self.terms if term.is_interaction}

    def add(self, term: FactorTerm, penalties: Floats, is_optional: bool = True) -> ActiveTerm:
        has_block = self.outcome.block_indicators.any(axis=0)
        penalties = np.where(has_block, penalties, np.inf)
        penalties[TREND] = np.inf  # which is for ramps alone
        theta = np.zeros((term.size, self.outcome.columns))
        self.terms[term] = ActiveTerm(theta, penalties, is_optional=is_optional)
        return self.terms[term]

    def add_ramp(self, term: FactorTerm, penalty: float) -> None:
        """A part of a monotone effect, which acts on the outcome's trend alone."""
        state = self.add(term, np.full(BLOCKS, np.inf), is_optional=False)
        state.penalties[TREND] = penalty
        state.is_ramp = True

    def factor(self) -> Factor:
        design = Design(self._target, self.outcome, tuple(self.terms))
        theta = np.concatenate([state.theta.ravel() for state in self.terms.values()])
        penalties = self._parameter_penalties()
        return Factor(design, np.where(penalties < np.inf, theta, 0.0), penalties)

    def refit(self, steps: PanelSteps, penalty_updates: int = 1) -> None:
        """Takes Newton steps and updates the penalties, and then prunes the idle terms."""
        factor = self.factor()
        loss = factor.design.objective(steps, steps.weights, self._team)
        penalties = factor.penalties
        solver = RoughNewtonCG(
            self._with_sampled_curvature(loss, factor.design, steps), factor.theta
        )
        idle_terms = []
        for _ in range(_MAX_REFIT_ITERATIONS):
            self._on_progress()
            step, decrement = solver.newton_step(penalties)
            has_moved = solver.search_along(step, decrement, penalties)
            self._store(solver.theta)
            # A Newton step leaves a small part of its decrement.
            if decrement <= _UPDATE_TOLERANCE * self._decrement_noise or not has_moved:
                freedoms = degrees_of_freedom(solver.model, penalties)
                self._update_penalties(freedoms)
                penalty_updates -= 1
                if penalty_updates == 0:
                    idle_terms = self._idle_terms(loss, solver, penalties, freedoms)
                    break
                # The solver's θ is not yet 0 in a block that has just been switched off.
                penalties = np.minimum(self._parameter_penalties(), _MAX_PENALTY)
                penalties[np.isinf(factor.penalties)] = np.inf
        self._prune(idle_terms)

    def final_fit(
        self, steps: PanelSteps, adjusting: Mapping[FactorTerm, float]
    ) -> tuple[Factor, Solution]:
        """Fits to convergence, with those further terms, and with no ramp's weight below 0."""
        self.refit(steps, _FINAL_PENALTY_UPDATES)
        factor = with_adjusting_terms(self.factor(), adjusting)
        loss = factor.design.objective(steps, steps.weights, self._team)
        objective = self._with_sampled_curvature(loss, factor.design, steps)
        is_ramp_weight = self._is_ramp_weight(factor.design)
        tolerance = _FINAL_TOLERANCE * self._decrement_noise
        theta = factor.theta
        penalties = factor.penalties.copy()
        while True:
            solver = RoughNewtonCG(objective, np.where(penalties < np.inf, theta, 0.0))
            solution = solver.solve(penalties, tolerance, _MAX_FINAL_ITERATIONS, self._on_progress)
            theta = solution.x
            # Ramps that fall are held flat, as in pooling adjacent violators.
            is_violator = is_ramp_weight & (theta < 0)
            if not is_violator.any():
                return Factor(factor.design, theta, penalties), solution
            penalties[is_violator] = np.inf

    def _is_ramp_weight(self, design: Design) -> Bools:
        is_ramp = [state.is_ramp for state in self.terms.values()]
        ramp_rows = design.first_rows[: len(is_ramp)][is_ramp] + 1  # after the complement's
        is_weight = np.zeros(design.shape, dtype=bool)
        is_weight[ramp_rows] = self.outcome.block_of == TREND
        return is_weight.ravel()

    def _parameter_penalties(self) -> Floats:
        by_term = []
        for state in self.terms.values():
            penalties = np.tile(state.penalties[self.outcome.block_of], (len(state.theta), 1))
            if state.is_ramp:
                penalties[0] = np.inf  # the complement would undo the ramp
            by_term.append(penalties.ravel())
        return np.concatenate(by_term)

    def _by_term(self, flat: Floats) -> list[Floats]:
        """One number a parameter, as a matrix for each term. They share the array's memory."""
        ends = np.cumsum([term.size for term in self.terms])
        return np.split(flat.reshape(ends[-1], -1), ends[:-1])

    def _store(self, theta: Floats) -> None:
        for state, term_theta in zip(self.terms.values(), self._by_term(theta), strict=True):
            state.theta = term_theta

    def _with_sampled_curvature(
        self, objective: Objective, design: Design, steps: PanelSteps
    ) -> Objective:
        sample = self._sample
        if steps is sample:
            return objective
        scale = steps.weights.sum() / sample.weights.sum()
        sample_objective = design.objective(sample, scale * sample.weights, self._team)
        return with_curvature_of(objective, sample_objective)

    def _update_penalties(self, freedoms: Floats) -> None:
        """MacKay's fixed point: a block's λ is its effective parameters over Σ θ²."""
        self._decrement_noise = math.sqrt(max(freedoms.sum(), 1))
        block_indicators = self.outcome.block_indicators
        for state, term_freedoms in zip(self.terms.values(), self._by_term(freedoms), strict=True):
            if state.is_ramp:
                continue
            freedom = term_freedoms.sum(axis=0) @ block_indicators
            squared_norm = (state.theta**2).sum(axis=0) @ block_indicators
            updated = ratio(freedom, squared_norm, _MAX_PENALTY)
            updated = updated.clip(_MIN_PENALTY, np.minimum(state.max_penalties, _MAX_PENALTY))
            is_negligible = (freedom < _MIN_FREEDOM) & (squared_norm < _MIN_SQUARED_NORM)
            is_off = np.isinf(state.penalties) | (is_negligible & np.isinf(state.max_penalties))
            state.penalties = np.where(is_off, np.inf, updated)

    def _idle_terms(
        self, objective: FactorObjective, solver: RoughNewtonCG, penalties: Floats, freedoms: Floats
    ) -> list[FactorTerm]:
        """Those that are not worth their cost, even with no other term making up for them."""
        theta = solver.theta.copy()
        loss = solver.model.value
        # A parameter costs its penalty, and the log of how far the logs narrow its prior.
        costs = self._by_term((finite_part(penalties) * theta**2 - np.log1p(-freedoms)) / 2)
        rough_gains = self._by_term(solver.model.diagonal() * theta**2 / 2)
        term_thetas = self._by_term(theta)
        idle_terms = []
        for index, (term, state) in enumerate(self.terms.items()):
            cost = state.price + costs[index].sum()
            if state.is_optional and rough_gains[index].sum() < _CLEAR_MARGIN * cost:
                term_thetas[index][:] = 0
                loss_without = objective.value(theta)
                if loss_without - loss < cost:
                    idle_terms.append(term)
                    loss = loss_without
                else:
                    term_thetas[index][:] = state.theta
        return idle_terms

    def _prune(self, idle_terms: list[FactorTerm]) -> None:
        for term, state in list(self.terms.items()):
            is_switched_off = state.is_optional and np.isinf(state.penalties).all()
            if term in idle_terms or is_switched_off:
                del self.terms[term]
                self.pruned.add(term)
