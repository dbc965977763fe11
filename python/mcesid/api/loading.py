"""Opening a saved model of either kind."""

from dataclasses import astuple
from typing import Any

import numpy as np

from mcesid.api.discrete import DiscreteModel
from mcesid.api.gaussian.model import GaussianModel
from mcesid.base import storage
from mcesid.base.checks import LONGEST_HORIZON, require_memory, whole_number
from mcesid.decisions.what_if import Question
from mcesid.gaussian.model_data import GaussianParts
from mcesid.tabular.dynamics.histories import count_edges
from mcesid.tabular.dynamics.markov import MarkovDynamics
from mcesid.tabular.dynamics.rays import RayDynamics
from mcesid.tabular.dynamics.tree import TreeDynamics
from mcesid.tabular.model_data import Parts


def _require(array: Any, shape: tuple[int, ...], name: str, dtype: type = np.float64) -> None:
    if not isinstance(array, np.ndarray) or (array.shape, array.dtype) != (shape, dtype):
        raise ValueError(f"{name} is not an array of shape {shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is not finite")


def _check_dynamics(parts: Parts) -> None:
    dynamics, states = parts.dynamics, len(parts.states)
    layout, horizon = dynamics.layout, dynamics.horizon
    if (layout.support.states, layout.support.actions) != (states, len(parts.actions)):
        raise ValueError("the support is of other spaces")
    steps = 1 if horizon is None else whole_number(horizon, "horizon", 1, LONGEST_HORIZON)
    if isinstance(dynamics, MarkovDynamics):
        _require(dynamics.w, (steps, states), "W")
        _require(dynamics.potentials_at(steps - 1), (layout.size,), "the potentials")
    elif isinstance(dynamics, TreeDynamics):
        _require(dynamics.edge_logs, (dynamics.edge_logs.size,), "the tree")
        if not np.array_equal(dynamics.terminal, parts.terminal) or count_edges(
            layout.support, dynamics.terminal, steps, dynamics.edge_logs.size
        ) != len(dynamics.edge_logs):
            raise ValueError("the tree has another size")
    elif isinstance(dynamics, RayDynamics):
        _require(dynamics.layers, (len(dynamics.loadings), layout.size), "the potentials")
        require_memory(8 * steps * states * len(dynamics.temperatures), "Its grid of rays", "")


def _discrete(parts: Parts) -> DiscreteModel:
    states, actions = len(parts.states), len(parts.actions)
    _require(parts.initial, (states,), "initial")
    _require(parts.terminal, (states,), "terminal", bool)
    _require(parts.survival, (actions if len(parts.survival) > 1 else 1, states), "survival")
    if parts.logged is not None:
        _require(parts.logged.visits, (states, actions), "visits")
        _require(parts.logged.policy, (states, actions), "the logged policy")
    _check_dynamics(parts)
    if parts.initial.min() < 0 or abs(parts.initial.sum() - 1) > 1e-8:
        raise ValueError("initial is no distribution")
    # One step of each kind of use builds every operator, so that damage shows now and not later.
    model, uniform = DiscreteModel(parts), np.full((states, actions), 1 / actions)
    Question(uniform, None, 1, None, None, 1.0, None).ask(parts)
    if (step := model.simulate(uniform, horizon=1, episodes=1, progress=False)).n_transitions:
        model.log_loss(step)
    return model


def _gaussian(parts: GaussianParts) -> GaussianModel:
    system, lags, size = parts.system, parts.system.lags, len(parts.initial_mean)
    if (lags.outputs, lags.inputs) != (
        len(parts.channels.outputs),
        len(parts.channels.inputs),
    ):
        raise ValueError("the lags are of other channels")
    for count in astuple(lags):
        whole_number(count, "Each lag", 0, LONGEST_HORIZON)
    steps = 1 if system.horizon is None else whole_number(system.horizon, "horizon")
    _require(system.coefficients, (steps, lags.outputs, lags.regressors + 1), "the coefficients")
    _require(system.covariances, (steps, lags.outputs, lags.outputs), "the covariance")
    _require(parts.initial_covariance, (size, size), "the initial covariance")
    _require(
        parts.initial_mean,
        (max(lags.na, 1) * lags.outputs + max(lags.past_actions - 1, 0) * lags.inputs,),
        "the initial mean",
    )
    model = GaussianModel(parts)
    model.log_loss(model.simulate("logged", horizon=lags.memory, episodes=1))
    return model


def _model(parts: Any) -> DiscreteModel | GaussianModel:
    if not isinstance(parts, Parts | GaussianParts):
        raise ValueError("it holds no model")
    model = _discrete(parts) if isinstance(parts, Parts) else _gaussian(parts)
    model.summary()  # reads every label and figure
    return model


def load(path: storage.PathLike) -> Any:
    """The DiscreteModel or GaussianModel that `save` wrote. No code in the file is run."""
    return storage.read(path, _model)
