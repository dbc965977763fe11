import numpy as np
import pytest
from scipy.optimize import approx_fprime

import mcesid
from conftest import cases
from helpers import STANDARD_ERRORS
from linear import OFFSET, A, B, logs_of, run
from mcesid import InfeasibleError, InputError, gaussian

BITS = 1e-4
FINITE_DIFFERENCE = 1e-4
MET = 1e-5


def problem_of(case, **changes):
    policy = gaussian.LinearPolicy(case["gain"], case["offset"], case["action_covariance"])
    keywords = {
        name: case[name]
        for name in ("horizon", "initial_mean", "initial_covariance", "structure", "moments")
    }
    return gaussian.MaxEntProblem(**keywords | {"policy": policy} | changes)


@pytest.mark.parametrize("case", cases("gaussian"))
class TestCases:
    def test_the_entropy_is_the_log_det_programs(self, case):
        assert problem_of(case).solve().entropy == pytest.approx(case["entropy_bits"], abs=BITS)

    def test_the_model_meets_the_moments(self, case):
        model = problem_of(case).solve()
        forecast = model.what_if("logged")
        squares = (forecast.covariance + forecast.mean[:, None] * forecast.mean[..., None])[1:]
        is_matched = np.array(case["structure"])[4:7, 4:7]
        expected = np.array(case["moments"])[4:7, 4:7]
        np.testing.assert_allclose(squares.sum(axis=0)[is_matched], expected[is_matched], atol=MET)

    def test_the_gradient_and_hessian_match_finite_differences(self, case, rng):
        dual = problem_of(case)._dual()
        theta = dual.basis.white_noise(3) + rng.normal(0, 0.02, len(dual.moments))
        slopes = approx_fprime(theta, lambda x: dual.evaluate(x)[0])
        np.testing.assert_allclose(dual.evaluate(theta)[1], slopes, atol=FINITE_DIFFERENCE)
        root = dual.hessian_root(theta)
        bends = approx_fprime(theta, lambda x: dual.evaluate(x)[1])
        np.testing.assert_allclose(root.T @ root, bends, atol=FINITE_DIFFERENCE)

    def test_slack_is_used_in_full_and_raises_the_entropy(self, case):
        problem = problem_of(case, epsilon=0.2)
        dual = problem._dual()
        assert np.linalg.norm(
            dual.gap(dual.stages(dual.solve(200, lambda: None).x))
        ) == pytest.approx(0.2, abs=MET)
        assert problem.solve().entropy > case["entropy_bits"] + 0.1

    def test_units_shift_the_entropy_and_nothing_else(self, case):
        scale = np.array([1e-6, 1, 1e5])
        in_z = np.concatenate([scale, [1], scale, [1]])
        moved = case | {
            "moments": case["moments"] * np.outer(in_z, in_z),
            "gain": case["gain"] / scale,
            "initial_mean": case["initial_mean"] * scale,
            "initial_covariance": case["initial_covariance"] * np.outer(scale, scale),
        }
        expected = case["entropy_bits"] + case["horizon"] * np.log2(scale).sum()
        assert problem_of(moved).solve().entropy == pytest.approx(expected, abs=BITS)


def test_moments_that_the_policy_cannot_give_are_infeasible():
    case = cases("gaussian")[0].values[0]
    with pytest.raises(InfeasibleError, match="'action 0' times 'action 0'"):
        problem_of(case | {"action_covariance": 2.0}).solve()


@pytest.fixture
def logs(rng):
    """At each step the dither has exactly the policy's moments.

    Only then is the loss on the logs the entropy itself, and not just in expectation.
    """
    o = [rng.normal(size=(300, 2))]
    u = []
    for _ in range(6):
        known = np.column_stack([o[-1], np.ones(300)])
        dither = rng.normal(size=(300, 1))
        dither -= known @ np.linalg.lstsq(known, dither)[0]
        u.append(o[-1] @ [[-0.3], [0.1]] + dither / dither.std())
        o.append(o[-1] @ A[0].T + u[-1] @ B[0].T + OFFSET + rng.normal(0, 0.3, (300, 2)))
    return mcesid.Logs.from_arrays(np.stack(o, axis=1), np.stack(u, axis=1))


def test_from_logs_recovers_the_system_and_bounds_its_loss(logs, tmp_path):
    tight = gaussian.MaxEntProblem.from_logs(logs, epsilon=0.0).solve()
    errors = gaussian.fit(logs, lags=1).standard_errors.A * np.sqrt(6)  # from one step's rows
    assert (np.abs(tight.at_step(2).A - A[:1]) < STANDARD_ERRORS * errors).all()
    assert 6 * tight.log_loss(logs) == pytest.approx(tight.entropy, abs=MET)
    problem = gaussian.MaxEntProblem.from_logs(
        logs, target=gaussian.LinearPolicy([[-0.3, 0.1]], 0.2, 1)
    )
    problem.solve().save(tmp_path / "loose.mcesid")
    loose = mcesid.load(tmp_path / "loose.mcesid")
    assert tight.entropy < 6 * loose.log_loss(logs) < loose.entropy
    with pytest.raises(InputError, match="past this model's horizon"):
        loose.what_if("logged", horizon=7)


def test_from_logs_says_what_it_leaves_out_and_when_episodes_are_too_few(rng):
    logs = logs_of(run(rng, 205))
    with pytest.raises(InputError, match="too few"):
        gaussian.MaxEntProblem.from_logs(logs, epsilon=0.0)
    report = gaussian.MaxEntProblem.from_logs(logs, horizon=10).solve().report
    assert report.converged
    assert "5 transitions do not fill" in " ".join(report.notes)
