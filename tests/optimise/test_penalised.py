"""The penalised solver, on a logistic regression whose Hessian can be written down."""

import numpy as np
import pytest
from scipy.optimize import root
from scipy.special import expit

from mcesid.optimise.penalised import minimise
from mcesid.optimise.quadratic_model import QuadraticModel

DECREMENT_SLACK = 1.5  # the decrement comes from a truncated solve of a quadratic model


class Logistic(QuadraticModel):
    def __init__(self, design, outcomes, theta):
        logits = design @ theta
        self.value = np.logaddexp(0, logits).sum() - outcomes @ logits
        self.gradient = design.T @ (expit(logits) - outcomes)
        self.hessian = design.T @ (design * (expit(logits) * expit(-logits))[:, None])

    def times(self, direction):
        return self.hessian @ direction

    def diagonal(self):
        return self.hessian.diagonal()


@pytest.fixture
def objective(rng):
    design = rng.normal(size=(400, 6)) * 10.0 ** np.arange(-2, 4)
    outcomes = rng.random(400) < expit(design[:, 2])
    return lambda theta: Logistic(design, outcomes, theta)


@pytest.mark.parametrize("has_costly_products", [False, True])
@pytest.mark.parametrize("tolerance", [0.1, 1e-3, 1e-6])
def test_the_tolerance_bounds_the_error_in_standard_errors(
    objective, tolerance, has_costly_products, monkeypatch
):
    monkeypatch.setattr(Logistic, "has_costly_products", has_costly_products)
    penalties = np.full(6, 0.5)
    best = root(
        lambda x: objective(x).gradient + penalties * x,
        np.zeros(6),
        jac=lambda x: objective(x).hessian + np.diag(penalties),
        tol=1e-14,
    ).x
    errors = np.sqrt(np.linalg.inv(objective(best).hessian + np.diag(penalties)).diagonal())
    solution = minimise(objective, penalties, np.zeros(6), tolerance, 100)
    assert solution.converged
    assert np.abs((solution.x - best) / errors).max() <= DECREMENT_SLACK * tolerance


def test_an_infinite_penalty_holds_its_variable_at_zero(objective):
    penalties = np.array([1, 1, np.inf, 1, 1, 1])
    solution = minimise(objective, penalties, np.full(6, 1e-3), 1e-6, 100)
    assert solution.converged
    assert (solution.x == 0).tolist() == np.isinf(penalties).tolist()


def test_a_vanishing_probability_falls_by_several_nats_a_step():
    """Nothing ever happened in 10⁴ trials, so only the penalty stops the logit, near -20."""
    trials, penalty = np.ones((10_000, 1)), np.array([1e-6])
    solution = minimise(
        lambda theta: Logistic(trials, np.zeros(len(trials)), theta), penalty, np.zeros(1), 1e-9, 10
    )
    assert solution.converged
    np.testing.assert_allclose(len(trials) * expit(solution.x), -penalty * solution.x, rtol=1e-6)
