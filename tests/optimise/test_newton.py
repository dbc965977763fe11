"""Newton's method, on a logistic regression whose Hessian can be written down."""

import numpy as np
import pytest
from scipy.optimize import root
from scipy.special import expit

from mcesid.optimise.direct import DirectNewton, SquareRootModel
from mcesid.optimise.newton import minimise
from mcesid.optimise.quadratic_model import QuadraticModel

DECREMENT_SLACK = 1.5  # the decrement comes from a truncated solve of a quadratic model
DIRECT_ROUNDING = 1e-9
SOLVED = 1e-6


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
    trials = np.ones((10_000, 1))
    penalty = np.array([1e-6])
    solution = minimise(
        lambda theta: Logistic(trials, np.zeros(len(trials)), theta), penalty, np.zeros(1), 1e-9, 10
    )
    assert solution.converged
    np.testing.assert_allclose(len(trials) * expit(solution.x), -penalty * solution.x, rtol=1e-6)


def test_a_direct_solve_honours_finite_and_infinite_penalties(rng):
    curvature_root = rng.normal(size=(9, 4))
    right_side = rng.normal(size=4)
    penalties = np.array([0, 2, np.inf, 0.5])
    model = SquareRootModel(0.0, np.zeros(4), lambda: curvature_root)
    free = np.isfinite(penalties)
    matrix = curvature_root[:, free].T @ curvature_root[:, free] + np.diag(penalties[free])
    expected = np.zeros(4)
    expected[free] = np.linalg.solve(matrix, right_side[free])
    np.testing.assert_allclose(model.solve(right_side, penalties), expected, atol=DIRECT_ROUNDING)
    by_products = QuadraticModel.solve(model, right_side, penalties, DIRECT_ROUNDING**2)
    np.testing.assert_allclose(by_products, expected, atol=DIRECT_ROUNDING)


def test_damping_scales_up_the_diagonal(rng):
    curvature_root = rng.normal(size=(9, 4))
    right_side = rng.normal(size=4)
    curvature = curvature_root.T @ curvature_root
    expected = np.linalg.solve(curvature + 0.5**2 * np.diag(curvature.diagonal()), right_side)
    model = SquareRootModel(0.0, np.zeros(4), lambda: curvature_root)
    damped = model.solve(right_side, np.zeros(4), damping=0.5)
    np.testing.assert_allclose(damped, expected, atol=DIRECT_ROUNDING)


def test_direct_steps_stay_inside_the_domain():
    """Σ (rate θ - log θ) is least at 1 / rate. From 1, the first Newton step lands far below 0."""
    rates = np.array([0.01, 1.0, 500.0])

    def barrier(theta):
        value = rates @ theta - np.log(theta).sum() if (theta > 0).all() else np.inf
        return SquareRootModel(value, rates - 1 / theta, lambda: np.diag(1 / theta))

    solver = DirectNewton(barrier, np.ones(3), is_convex=True)
    solution = solver.solve(np.zeros(3), SOLVED / 2, 50, lambda: None)
    assert solution.converged
    np.testing.assert_allclose(solution.x, 1 / rates, rtol=SOLVED)


def test_direct_steps_follow_a_curved_valley():
    """Gauss-Newton on Rosenbrock's function, whose minimum is at (1, 1)."""
    steepness = 100.0

    def rosenbrock(theta):
        x, y = theta
        residuals = np.array([steepness * (y - x**2), 1 - x])
        jacobian = np.array([[-2 * steepness * x, steepness], [-1, 0]])
        return SquareRootModel(residuals @ residuals / 2, residuals @ jacobian, lambda: jacobian)

    solver = DirectNewton(rosenbrock, np.array([-1.2, 1.0]), is_convex=False)
    solution = solver.solve(np.zeros(2), SOLVED / 10, 500, lambda: None)
    assert solution.converged
    np.testing.assert_allclose(solution.x, 1, atol=SOLVED)
