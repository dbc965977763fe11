from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from scipy.signal import lfilter
from statsmodels.regression.linear_model import yule_walker
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa.api import VAR

import mcesid
from linear import OFFSET, A, B, logs_of, packed, regression, run, single
from mcesid import InputError, McesidWarning, gaussian
from mcesid.gaussian.design import Lags
from mcesid.gaussian.likelihood import GaussianLikelihood, dynamics_of_logs

EXACT = 1e-9
SOLVED = 1e-4  # an iterative fit stops within a thousandth of a standard error
FINITE_DIFFERENCE = 1e-5
SCALAR = {"a": np.array([[[0.8]]]), "b": np.array([[[1.0]]]), "offset": 0.0}


@pytest.mark.parametrize(
    ("na", "nb", "delay"), [(1, 1, 0), (2, 2, 0), (3, 1, 2), (0, 3, 1), (2, 0, 0)]
)
@pytest.mark.parametrize("lookahead", [0, 4])
def test_every_moment_free_is_least_squares_over_several_experiments(rng, na, nb, delay, lookahead):
    runs = [run(rng, steps) for steps in (60, 1, 35)]
    model = gaussian.fit(logs_of(*runs), lags=(na, nb), delay=delay, lookahead=lookahead)
    x, y = regression(runs, na, nb, delay)
    weights = np.linalg.lstsq(x, y)[0]
    np.testing.assert_allclose(packed(model), weights.T, atol=EXACT)
    np.testing.assert_allclose(model.covariance, np.cov((y - x @ weights).T, ddof=0), atol=EXACT)
    assert model.log_loss(logs_of(*runs)) == pytest.approx(model.report.log_loss, abs=EXACT)


def test_it_agrees_with_statsmodels_var(rng):
    o, u = run(rng)
    model = gaussian.fit(mcesid.Logs.from_arrays(o, u), lags=(2, 1))
    statsmodels_fit = VAR(o, exog=np.vstack([u[:1], u])).fit(2)
    errors = model.standard_errors
    np.testing.assert_allclose(model.A, statsmodels_fit.coefs, atol=EXACT)
    np.testing.assert_allclose(model.covariance, statsmodels_fit.sigma_u_mle, atol=EXACT)
    np.testing.assert_allclose(
        np.column_stack([errors.offset, *errors.B, *errors.A]), statsmodels_fit.stderr.T
    )
    np.testing.assert_allclose(
        np.abs(model.poles), np.sort(1 / np.abs(statsmodels_fit.roots))[::-1]
    )
    assert model.report.log_loss == pytest.approx(
        -statsmodels_fit.llf / statsmodels_fit.nobs / np.log(2)
    )
    whiteness = acorr_ljungbox(statsmodels_fit.resid[:, 0], [20], model_df=2).lb_pvalue.item()
    assert model.diagnose().table.whiteness_p.iloc[0] == pytest.approx(whiteness)


@pytest.mark.filterwarnings("ignore:yule_walker currently:FutureWarning")
def test_moments_are_yule_walker(rng):
    o, u = run(rng)
    model = gaussian.fit(mcesid.Logs.from_arrays(o[:, 0]), lags=3, method="moments")
    weights, spread = yule_walker(o[:, 0], 3, method="mle")[:2]
    np.testing.assert_allclose(model.A.ravel(), weights, atol=EXACT)
    assert model.covariance.item() == pytest.approx(spread**2)

    pairs = np.column_stack([o[:-1], u])
    centred = pairs - pairs.mean(axis=0)
    weights = centred[1:, :2].T @ centred[:-1] @ np.linalg.inv(centred.T @ centred)
    offset = pairs.mean(axis=0)[:2] - weights @ pairs.mean(axis=0)
    model = gaussian.fit(logs_of((o, u)), lags=1, method="moments")
    np.testing.assert_allclose(packed(model), np.column_stack([weights, offset]), atol=EXACT)


def test_residual_tests_tell_too_few_lags_from_enough(rng):
    logs = logs_of(run(rng, 2000))
    tests = ["whiteness_p", "input_correlation_p"]
    assert gaussian.fit(logs, lags=2).diagnose()[tests].min(axis=None) > 1e-6
    assert gaussian.fit(logs, lags=1).diagnose()[tests].min().max() < 1e-6


def sparse_mask():
    """Each output sees itself and the input; the noises are independent."""
    mask = np.zeros((6, 6), dtype=bool)
    mask[[0, 1, 2, 2, 3, 4, 3, 4], [3, 4, 3, 4, 3, 4, 5, 5]] = True
    return mask | mask.T


def test_a_mask_at_lookahead_0_is_a_regression_for_each_output(rng):
    runs = [run(rng)]
    model = gaussian.fit(logs_of(*runs), lags=2, structure=sparse_mask(), lookahead=0)
    x, y = regression(runs, 2, 2)
    for output in range(2):
        used = [output, 2 + output, 4, 5, 6]
        expected, errors = np.zeros((2, 7))
        expected[used], squares = np.linalg.lstsq(x[:, used], y[:, output])[:2]
        errors[used] = np.sqrt(
            np.linalg.inv(x[:, used].T @ x[:, used]).diagonal() * squares / len(x)
        )
        np.testing.assert_allclose(packed(model)[output], expected, atol=SOLVED)
        np.testing.assert_allclose(packed(model.standard_errors)[output], errors, atol=SOLVED)


@pytest.mark.parametrize("lookahead", [0, 1, 3])
def test_the_likelihood_gradient_matches_finite_differences(rng, lookahead):
    lags = Lags(2, 1, 2, 2, 0)
    z = np.column_stack([rng.normal(size=(50, 8)), np.ones(50)]) / 50**0.5
    likelihood = GaussianLikelihood(
        dynamics_of_logs(lags, z, True), np.ones((9, 9), bool), z, 50.0, 3.0
    )
    theta = likelihood.basis.white_noise(2) + rng.normal(0, 0.03, 45)
    expected = approx_fprime(theta, lambda x: likelihood.loss(x, lookahead)[0])
    np.testing.assert_allclose(
        likelihood.loss(theta, lookahead)[1], expected, atol=FINITE_DIFFERENCE
    )


@pytest.mark.slow
def test_lookahead_matters_with_a_mask_or_a_penalty_and_only_then(rng):
    logs = logs_of(run(rng, gain=[[-0.3, 0.2]]))
    fit = partial(gaussian.fit, logs, lags=1, feedthrough=False)
    free = packed(fit())
    np.testing.assert_allclose(packed(fit(penalty=1e-9, lookahead=3)), free, atol=SOLVED)
    for options in ({"structure": sparse_mask()}, {"penalty": 20.0}):
        myopic, far = (fit(lookahead=steps, **options) for steps in (0, 3))
        assert np.abs(packed(myopic) - packed(far)).max() > 100 * SOLVED
    assert np.linalg.norm(myopic.A) < np.linalg.norm(free[:, :2])
    chosen = fit(structure=sparse_mask()).report
    assert chosen.validation[chosen.lookahead] == min(chosen.validation.values())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*model is unstable")
def test_a_penalised_fit_of_a_nearly_noise_free_stage_converges_and_says_what_it_cost(rng):
    force = lfilter([1], [1, -0.99], rng.normal(size=5000))
    position = lfilter([0, 1e-6], np.poly([0.9999, 0.99]), force + rng.normal(0, 0.01, 5000))
    with pytest.warns(McesidWarning, match="penalty overwhelms"):
        model = gaussian.fit(single(position, force), lags=3, penalty=1.0, max_iterations=60)
    assert model.report.converged


def test_an_iteration_limit_is_reported(rng):
    with pytest.warns(McesidWarning, match="did not converge"):
        model = gaussian.fit(logs_of(run(rng)), penalty=1.0, lookahead=0, max_iterations=1)
    assert not model.report.converged


@pytest.mark.parametrize("is_given", [True, False])
def test_reweighting_fits_a_curved_system_where_the_target_runs(rng, is_given):
    means = np.repeat([-0.3, 0.3], 2000)[:, None]
    u = means + rng.normal(size=(4000, 2))
    o = np.column_stack([rng.normal(size=4000), u + 0.3 * u**2])
    logs = mcesid.Logs.from_arrays(o, u, logged_by=np.where(means[:, 0] < 0, "low", "high"))
    given = {"low": gaussian.LinearPolicy(0, -0.3, 1), "high": gaussian.LinearPolicy(0, 0.3, 1)}
    model = gaussian.fit(
        logs, target=gaussian.LinearPolicy(0, 0.4, 1), logging_policy=given if is_given else None
    )
    assert model.report.weight_power == 1
    assert 4000 <= model.report.effective_sample_size < 8000
    assert model.B.item() == pytest.approx(1 + 0.6 * 0.4, abs=0.05)
    assert gaussian.fit(logs).B.item() == pytest.approx(1, abs=0.05)


@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.parametrize(
    "options", [{}, {"method": "moments"}, {"penalty": 5.0, "lookahead": 2, "max_iterations": 3}]
)
def test_units_and_operating_points_do_not_matter(rng, options):
    """A lookahead may have no optimum, but each step toward one is the same in any units."""
    o, u = run(rng)
    scale = np.array([1e-6, 1e6])
    level = np.array([300e-6, 300])
    plain = gaussian.fit(logs_of((o, u)), lags=2, **options)
    moved = gaussian.fit(logs_of((o * scale + level, 1e6 * u + 300)), lags=2, **options)
    predicted = moved.predict(o[:9] * scale + level, 1e6 * u[:9] + 300)
    np.testing.assert_allclose(
        (predicted - level) / scale, plain.predict(o[:9], u[:9]), atol=SOLVED
    )
    np.testing.assert_allclose(
        moved.covariance / scale / scale[:, None], plain.covariance, atol=SOLVED
    )


@pytest.mark.parametrize("digits", [15, 6])
def test_exact_feedback_is_named(rng, digits):
    o, u = run(rng, gain=-0.5, dither=0.0, **SCALAR)
    frame = pd.DataFrame({"level": o[:-1, 0], "valve": u[:, 0]}).round(digits)
    logs = mcesid.Logs.from_frame(frame, observation="level", action="valve")
    with pytest.warns(
        McesidWarning, match="'valve' is an exact function of 'level'.*not identified"
    ):
        model = gaussian.fit(logs, lags=1, feedthrough=False)
    assert np.isinf(model.standard_errors.B).all()
    assert model.A.item() - 0.5 * model.B.item() == pytest.approx(0.3, abs=0.15)
    with pytest.warns(McesidWarning, match="do not identify"):
        model.what_if(gaussian.LinearPolicy(0.1))


@pytest.mark.parametrize(
    ("observation", "action", "message"),
    [
        ("y", ["u", "held"], "'held' does not excite.*constant"),
        ("y", "stepped", "'stepped' hardly excites"),
        (["y", "copy"], "u", "'y', 'copy' duplicate"),
        (["y", "held"], "u", "output 'held' is constant"),
    ],
)
def test_channels_that_say_nothing_are_named(rng, observation, action, message):
    o, u = run(rng, **SCALAR)
    frame = pd.DataFrame({"y": o[:-1, 0], "u": u[:, 0], "held": 0.1, "copy": 2 * o[:-1, 0]})
    frame["stepped"] = 50.0 * (frame.index > 0)
    logs = mcesid.Logs.from_frame(frame, observation=observation, action=action)
    with pytest.warns(McesidWarning, match=message):
        model = gaussian.fit(logs)
    assert np.isfinite(model.log_loss(logs))


def test_a_noise_free_system_gets_its_matrices_and_a_floor(rng):
    logs = logs_of(run(rng, noise=0.0))
    model = gaussian.fit(logs, lags=2)
    np.testing.assert_allclose(packed(model), np.column_stack([*A, *B, OFFSET]), atol=EXACT)
    assert np.linalg.eigvalsh(model.covariance).min() > 0
    assert "floor" in model.summary()
    assert np.isfinite(model.log_loss(logs))


def test_a_slow_system_predicts_one_step_far_better_than_it_runs_free(rng):
    o, _ = run(rng, 3000, a=np.array([[[0.999]]]), b=np.zeros((1, 1, 1)), offset=0.0)
    fits = gaussian.fit(mcesid.Logs.from_arrays(o)).diagnose().table.iloc[0]
    assert fits.one_step_fit > 80 > 40 > fits.free_run_fit
    assert fits.one_step_fit == pytest.approx(fits.no_change_fit, abs=0.1)


def test_too_few_transitions_say_how_many_are_needed(rng):
    with pytest.raises(InputError, match=r"5 outputs.*at least 11 transitions.*have 3"):
        gaussian.fit(mcesid.Logs.from_arrays([rng.normal(size=(4, 5))]))


def test_whole_numbers_and_missing_marks_are_read_as_readings(rng, tmp_path):
    o, u = run(rng, **SCALAR)
    frame = pd.DataFrame({"y": o[:-1, 0], "u": (100 * u[:, 0]).round().astype(int)})
    frame.loc[100, "y"] = np.nan
    frame.to_csv(tmp_path / "rig.csv", index=False, na_rep="NA")
    logs = mcesid.read_logs(tmp_path / "rig.csv", observation="y", action="u")
    runs = [
        (part[["y"]].to_numpy(), part[["u"]].to_numpy()[:-1]) for part in (frame[:100], frame[101:])
    ]
    np.testing.assert_allclose(
        packed(gaussian.fit(logs, lags=1)), np.linalg.lstsq(*regression(runs, 1, 1))[0].T
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": (1, 2, 3)}, "lags must be"),
        ({"lags": 10**9}, "need at least"),
        ({"method": "ols"}, "method must be"),
        ({"structure": np.eye(3)}, r"must be \(6, 6\)"),
        ({"structure": np.triu(np.ones((6, 6)))}, "symmetric"),
        ({"structure": np.zeros((6, 6))}, "diagonal"),
        ({"target": gaussian.LinearPolicy([[0, 0]], 0, 1)}, "single record"),
        ({"target": gaussian.LinearPolicy([[0, 0]])}, "needs noise"),
        ({"logging_policy": gaussian.LinearPolicy(1)}, r"\(1, 2\)"),
    ],
)
def test_bad_options_are_refused(rng, options, message):
    with pytest.raises(InputError, match=message):
        gaussian.fit(logs_of(run(rng, 50)), **options)


def test_an_array_that_could_be_channels_or_episodes_is_refused(rng):
    readings = rng.normal(size=(100, 2))
    with pytest.raises(mcesid.InputError, match=r"pass \[observations\]"):
        mcesid.Logs.from_arrays(readings)
    assert mcesid.Logs.from_arrays(readings[..., None]).n_episodes == 100
    assert mcesid.Logs.from_arrays([readings]).n_episodes == 1
