"""The influence function of a simulated value: its one-step correction, and its variance.

The value's gradient in a factor's parameters comes from the simulated steps, each weighted by what
was earned after it (the likelihood-ratio estimator). With u that gradient over the penalised
curvature, a logged step moves the value by its log-likelihood's slope along u. The slopes' sum
undoes the penalty's shrinkage, to first order, and their scatter between episodes is the sampling
variance (the cluster-robust sandwich estimator).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, totals
from mcesid.base.counting import distinct
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.evaluation.estimates import covariance_between
from mcesid.factored.bases import ExpansionCache
from mcesid.factored.batch import CodedBatch
from mcesid.factored.catalogue import MAX_INTERACTION_CELLS
from mcesid.factored.confounders import (
    WEAK_PENALTY,
    confounders_among,
    main_effects_of,
    policy_terms_in,
    with_adjusting_terms,
)
from mcesid.factored.evaluation.rollouts import SimulatedStep
from mcesid.factored.factor import Factor, FactorTerm, base_inputs
from mcesid.factored.inputs import USUAL, Input
from mcesid.factored.model_data import FactoredData
from mcesid.factored.panel import Panel, PanelSteps
from mcesid.factored.schema import Schema
from mcesid.factored.variables import Codes
from mcesid.optimise.quadratic_model import QuadraticModel, finite_part

_SOLVE_ACCURACY = 0.03
_EFFECT_MODIFIER_PENALTY = 16 * WEAK_PENALTY
_MEAN_PENALTY = WEAK_PENALTY / 16


@dataclass(frozen=True)
class Influence:
    corrections: Floats  # of each policy's value
    covariance: Floats  # between those values, from the fitted parameters


def _adjustment_terms(
    data: FactoredData, variable: int, expansions: ExpansionCache
) -> dict[FactorTerm, float]:
    """Terms for what the fit may wrongly have left out of a factor, each with its penalty.

    The action may work differently at each value of a confounder, and at each present level. An
    effect that builds up can be too weak to find at one step, and still decide a sustained policy.
    """
    schema, policy = data.schema, data.factors_of("action")
    inputs = schema.inputs_of(variable, data.kept_steps)
    if variable in data.parents:
        allowed = data.parents[variable]
        inputs = [
            input_ for input_ in inputs if allowed.issuperset(schema.sources_of(input_.variable))
        ]
    confounders = confounders_among(inputs, policy)
    if Input(variable) in inputs and Input(variable) not in confounders:
        confounders.append(Input(variable))
    penalties = main_effects_of(confounders, expansions)
    penalties |= policy_terms_in(confounders, policy, expansions)
    totals_so_far = [input_ for input_ in inputs if input_.variable in schema.action_totals]
    penalties |= main_effects_of(totals_so_far, expansions)
    for action in filter(schema.is_present_action, inputs):
        for confounder in confounders:
            penalties[FactorTerm(expansions.of([action, confounder]))] = _EFFECT_MODIFIER_PENALTY
    return penalties


def _mean_terms(factor: Factor, expansions: ExpansionCache) -> dict[FactorTerm, float]:
    """Terms by which a residual's logit can move as its fitted mean could have."""
    terms = () if factor.law is None else factor.law.mean.terms
    groups = [[spline.input for spline in term] for term in terms if term]
    return {FactorTerm(expansions.of(group)): _MEAN_PENALTY for group in groups}


def checked_factor(data: FactoredData, variable: int, expansions: ExpansionCache) -> Factor:
    """The same conditional, with further terms at 0 along which the correction may move it."""
    factor = data.factors[variable]
    penalties = _mean_terms(factor, expansions)
    if data.schema.variables[variable].role != "action":
        penalties = _adjustment_terms(data, variable, expansions) | penalties
    small = {
        term: penalty for term, penalty in penalties.items() if term.cells <= MAX_INTERACTION_CELLS
    }
    # Any of those spans the intercept, which the fit holds at 0 if the levels seem equally likely.
    return with_adjusting_terms(factor, small or {FactorTerm(()): WEAK_PENALTY})


def _advantages(steps: Sequence[SimulatedStep], episodes: int) -> Floats:
    """For each simulated step, its reward-to-go less its twin's, over the number of episodes.

    Episodes 2i and 2i + 1 are twins, which share a start. The twin's earnings are independent of
    this step's draws, so as a baseline they only cancel noise.
    """
    reward_to_go = np.zeros(episodes)
    latest_first = []
    for step in reversed(steps):
        running = step.batch.episodes
        twins = running ^ 1
        reward_to_go[running] += step.paid
        latest_first.append((reward_to_go[running] - reward_to_go[twins]) / episodes)
    return np.concatenate(latest_first[::-1])


class _SimulatedSteps:
    """All the steps of a cohort under one policy, end to end."""

    def __init__(self, steps: Sequence[SimulatedStep], episodes: int) -> None:
        self._steps = steps
        self._codes: dict[Input, Codes] = {}
        self._draws_on_practice: Bools = np.concatenate([step.draws_on_practice for step in steps])
        self._advantages = _advantages(steps, episodes)

    def _read(self, input_: Input) -> Codes:
        if input_ not in self._codes:
            self._codes[input_] = np.concatenate([step.batch.read(input_) for step in self._steps])
        return self._codes[input_]

    def _read_usual(self, input_: Input) -> Codes:
        """As the logging policy saw it, before any policy changed the usual action."""
        usual = Input(input_.variable, USUAL)
        if input_.lag or not any(usual in step.batch.codes for step in self._steps):
            return self._read(input_)
        batches = (step.batch for step in self._steps)
        return np.concatenate([batch.codes.get(usual, batch.read(input_)) for batch in batches])

    def _is_drawn_by(self, schema: Schema, factor: Factor) -> Bools:
        target = factor.target
        is_drawn = self._read(target) < schema.variables[target.variable].levels
        if schema.variables[target.variable].role == "action":
            is_drawn &= self._draws_on_practice
        if target.variable == schema.arrival_ending and schema.action_ending is not None:
            is_drawn &= self._read(Input(schema.action_ending)) == 0
        return is_drawn

    def value_gradient(self, schema: Schema, factor: Factor, team: "core.Team") -> Floats:
        """The gradient of the policy's value in a factor's free parameters."""
        rows = np.flatnonzero(self._is_drawn_by(schema, factor) & (self._advantages != 0))
        if not len(rows):
            return np.zeros_like(factor.theta)
        values = base_inputs([*factor.design.inputs, factor.design.target])
        is_action = schema.variables[factor.target.variable].role == "action"
        read = self._read_usual if is_action else self._read
        steps = CodedBatch(schema, rows, {value: read(value)[rows] for value in values})
        loss = factor.design.objective(steps, self._advantages[rows], team)
        return np.where(factor.penalties < np.inf, -loss(factor.theta).gradient, 0.0)


def _solve_each(
    loss: QuadraticModel, gradients: Floats, penalties: Floats, are_alike: bool
) -> Floats:
    """Each gradient, over the penalised curvature."""
    # Solving for the differences keeps them accurate when they are small beside the values.
    count = len(gradients)
    differencing = np.eye(count) - are_alike * np.eye(count, k=1)
    differences = differencing @ gradients
    solved = [loss.solve(difference, penalties, _SOLVE_ACCURACY) for difference in differences]
    return np.asarray(np.linalg.solve(differencing, solved), dtype=np.float64)


def _add_slopes(
    slopes: Floats, factor: Factor, steps: PanelSteps, directions: Floats, team: "core.Team"
) -> None:
    """Adds the slope of each step's log-likelihood along each direction to [policies, steps]."""
    design = factor.design
    rows = design.rows(steps)
    outcomes = steps.read(design.target)
    for policy_slopes, direction in zip(slopes, directions, strict=True):
        along = core.FactorConditional(design.kernel, direction)
        policy_slopes[steps.indices] += factor.kernel.slopes(along, rows, outcomes, team)


def _sums_by(units: Ints, slopes: Floats) -> Floats:
    return np.array([totals(units, policy_slopes, 0) for policy_slopes in slopes])


def _sandwich_covariance(slopes: Floats, panel: Panel) -> Floats:
    """From the scatter of the slopes between independent units, or else counted segments."""
    logs = panel.logs
    if panel.units is None:
        sums = _sums_by(logs.segment, slopes)
        return (sums * logs.weight[: sums.shape[1]]) @ sums.T
    slopes = slopes * logs.count
    covariance = covariance_between(_sums_by(panel.units, slopes))
    episodes = distinct(logs.episode)[1][logs.segment]
    if episodes.max() == panel.units.max():
        return covariance
    # Blocks of a few long episodes miss what sets those episodes apart.
    return _larger_covariance(covariance, covariance_between(_sums_by(episodes, slopes)))


def _larger_covariance(first: Floats, second: Floats) -> Floats:
    """In each direction, whichever is the larger there."""
    excess, axes = np.linalg.eigh(second - first)
    return first + (axes * excess.clip(min=0)) @ axes.T


class Linearisation:
    """Of some figures that depend on the factors' parameters, built up a factor at a time."""

    def __init__(self, panel: Panel, figures: int, team: "core.Team") -> None:
        self._panel = panel
        self._team = team
        self._model_covariance = np.zeros((figures, figures))
        self._prior_covariance = np.zeros((figures, figures))
        self._slopes = np.zeros((figures, len(panel.logs.segment)))

    def add(self, variable: int, factor: Factor, gradients: Floats, are_alike: bool) -> None:
        """`gradients` is [figures, parameters]."""
        steps = self._panel.steps_of(variable)
        loss = factor.design.objective(steps, steps.weights, self._team)(factor.theta)
        directions = _solve_each(loss, gradients, factor.penalties, are_alike)
        _add_slopes(self._slopes, factor, steps, directions, self._team)
        curvature_products = [loss.times(direction) for direction in directions]
        self._model_covariance += directions @ np.transpose(curvature_products)
        self._prior_covariance += (directions * finite_part(factor.penalties)) @ directions.T

    def influence(self) -> Influence:
        # The sandwich allows for dependence within episodes, and the model's curvature for events
        # too rare to have been logged.
        sandwich = _sandwich_covariance(self._slopes, self._panel)
        covariance = _larger_covariance(self._model_covariance, sandwich) + self._prior_covariance
        return Influence(self._slopes @ self._panel.logs.count, covariance)


def influence_of(
    data: FactoredData,
    panel: Panel,
    rollouts: Sequence[Sequence[SimulatedStep]],
    episodes: int,
    team: "core.Team",
    on_progress: ProgressCallback,
) -> Influence:
    """`rollouts` has the steps of one cohort under each policy."""
    schema = data.schema
    policies = len(rollouts)
    simulations = [_SimulatedSteps(steps, episodes) for steps in rollouts if steps]
    if not simulations:  # every episode ended where it began
        return Influence(np.zeros(policies), np.zeros((policies, policies)))

    linearisation = Linearisation(panel, policies, team)
    expansions = ExpansionCache(schema.variables)
    for variable in data.factors:
        on_progress(f"checking {schema.variables[variable].name} against the logs")
        factor = checked_factor(data, variable, expansions)
        gradients = np.array(
            [simulation.value_gradient(schema, factor, team) for simulation in simulations]
        )
        if gradients.any():
            linearisation.add(variable, factor, gradients, are_alike=True)
    return linearisation.influence()
