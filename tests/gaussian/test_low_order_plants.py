"""Plants with dead time and noise of their own, as a plant's own records show them."""

import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from statsmodels.tsa.arima_process import arma_acovf
from statsmodels.tsa.statespace.sarimax import SARIMAX

import mcesid
from helpers import STANDARD_ERRORS, seed_from
from linear import DENOMINATOR, NUMERATOR, assert_near_truth, single, stepped, timed, under_pi
from mcesid import InputError, McesidWarning, gaussian
from mcesid.base.errors import holding_warnings
from mcesid.gaussian import box_jenkins, low_order

EXACT = 1e-8
SELDOM_READ_WIDTH = 0.1  # relative: ten times what 240 readings leave
FILTERS_AGREE = 1e-4  # once they have forgotten their different priors
NEARLY_QUADRATIC = 0.2  # the log likelihood, within a few standard errors of its maximum


def wandering(rng, rows):
    return lfilter([0.05], [1, -0.97], rng.normal(size=rows)) + rng.normal(0, 0.1, rows)


@pytest.mark.parametrize(("has_trend", "is_restricted"), [(False, False), (True, True)])
def test_the_kernel_gives_the_likelihood_of_generalised_least_squares(
    core, team, rng, has_trend, is_restricted
):
    rows, starts = 60, np.array([0, 35, 60])
    y, u = rng.normal(size=(2, rows))
    y[rng.choice(np.arange(1, 35), 10)] = np.nan
    models = 0.25 * rng.uniform(-1, 1, (11, 9))
    delays = rng.integers(-1, 4, (11, 1))
    errors, scales = core.box_jenkins_errors(
        y, u[None], starts, 2, 2, models, delays, False, has_trend, is_restricted, team
    )
    for model, (delay,), found, scale in zip(models, delays, errors, scales, strict=True):
        plant, squares, log_determinant, information = np.append(1, -model[:2]), 0, 0, 0
        for part in map(slice, starts, starts[1:]):
            steps, is_known = np.arange(len(y[part])), ~np.isnan(y[part])
            lagged = u[part][(steps[:, None] - 1 - delay - np.arange(2)).clip(min=0)]
            noise = y[part] - lfilter([1], plant, lagged @ model[2:4] + model[4])
            free = lfilter([1], plant, np.eye(len(steps), 2), axis=0)
            free = np.column_stack([free, 2 * steps - len(steps)])[:, : 2 + has_trend]
            covariance = toeplitz(arma_acovf([1, *-model[5:7]], [1, *model[7:]], len(steps)))
            root = np.linalg.cholesky(covariance[np.ix_(is_known, is_known)])
            white = np.linalg.solve(root, np.column_stack([free, noise, steps**0])[is_known])
            squares += np.linalg.lstsq(white[:, :-2], white[:, -2])[1].item()
            log_determinant += 2 * np.log(root.diagonal()).sum()
            information += white[:, -1] @ white[:, -1]
        assert found @ found / scale**2 == pytest.approx(squares, rel=EXACT)
        expected = log_determinant + is_restricted * np.log(information)
        freedom = len(found) - is_restricted
        assert 2 * freedom * np.log(scale) == pytest.approx(expected, abs=EXACT)


@pytest.fixture(scope="module")
def record(seed):
    rng = np.random.default_rng(seed)
    u, y = stepped(rng)
    return y + wandering(rng, len(y)), u


@pytest.fixture(scope="module")
def model(record):
    model = gaussian.fit(timed(*record))
    assert model.noise_filter is not None
    return model


def test_a_fit_that_runs_out_of_iterations_says_how_far_it_has_to_go(rng, monkeypatch):
    u, y = stepped(rng)
    y += rng.normal(0, 1, len(y))
    y[np.arange(len(y)) % 3 == 0] = np.nan  # so that no ARX model can stand in
    logs = single(y, u)
    model = gaussian.fit(logs, feedthrough=False)
    assert model.report.converged
    search_plant = low_order.search_plant

    def search_and_leave_no_iterations(*arguments):
        found = search_plant(*arguments)
        monkeypatch.setattr(box_jenkins, "_MOST_ITERATIONS", 1)
        polynomials = found.polynomials
        too_strong = replace(polynomials, numerators=1.05 * polynomials.numerators)
        return replace(found, parameters=too_strong.packed())

    monkeypatch.setattr(low_order, "search_plant", search_and_leave_no_iterations)
    with pytest.warns(McesidWarning, match="did not converge.*give lags"):
        stopped = gaussian.fit(logs, feedthrough=False)
    assert not stopped.report.converged
    step = float(re.search(r"(\S+) standard errors", stopped.report.reason)[1])
    lost_bits = np.isfinite(y).sum() * (stopped.log_loss(logs) - model.log_loss(logs))
    assert step == pytest.approx(np.sqrt(2 * np.log(2) * lost_bits), rel=NEARLY_QUADRATIC)


def as_statsmodels(model, y, u):
    """The response to the inputs, and a Kalman filter of the rest."""
    plant = np.append(1, -model.A)
    taps = np.append(np.zeros(model.delay + 1), model.B)
    response = lfilter(taps, plant, u) + model.offset / plant.sum()
    numerator, denominator = (polynomial[0] for polynomial in model.noise_filter)
    moving_average = np.polydiv(numerator, plant)[0]
    noise = SARIMAX(
        y - response,
        order=(len(denominator) - 1, 0, len(moving_average) - 1),
        enforce_stationarity=False,
        enforce_invertibility=False,
    )
    return response, noise.filter([*-denominator[1:], *moving_average[1:], model.covariance.item()])


def test_predictions_across_missing_readings_are_a_kalman_filters(model, record, rng):
    y, u = record
    y = np.where(rng.random(len(y)) < 0.3, np.nan, y)
    _, filtered = as_statsmodels(model, y, u)
    late = np.s_[900:]
    np.testing.assert_allclose(
        model.residuals(timed(y, u))[late, 0], filtered.resid[late], atol=100 * FILTERS_AGREE
    )
    losses = model._data.system.losses(model._signals(timed(y, u)))
    assert np.nanmean(losses[899:]) == pytest.approx(
        -filtered.llf_obs[late][~np.isnan(y[late])].mean(), abs=10 * FILTERS_AGREE
    )


def test_a_forecast_goes_on_from_the_end_of_the_logs(model, record):
    y, u = record
    y, steps = y[:1100].copy(), 40
    y[-3:] = np.nan
    response, filtered = as_statsmodels(model, np.append(y, np.full(100, np.nan)), u)
    forecast = model.what_if(u[1099 : 1099 + steps], initial=timed(y, u[:1100]))
    rows = np.s_[1099 : 1100 + steps]
    expected = response[rows] + filtered.forecasts[0, rows]
    np.testing.assert_allclose(forecast.mean[:, 0], expected, atol=100 * FILTERS_AGREE)
    np.testing.assert_allclose(
        forecast.covariance[:, 0, 0], filtered.forecasts_error_cov[0, 0, rows], rtol=0.01
    )


@pytest.mark.filterwarnings("ignore:.*outside the logged range")
def test_a_pickled_forecast_keeps_its_answers_and_not_the_logs_it_went_on_from(model, record):
    y, u = record
    controller = gaussian.PID(1, 0.05)
    asked = {"initial": timed(y, u), "reference": 2, "horizon": 30, "baseline": "logged"}
    pickled = pickle.dumps(model.what_if(controller, **asked))
    # The model itself holds the range of the readings, and how the logs began.
    late_readings = np.setdiff1d(y[-100:-1], [y.min(), y.max()])
    assert not any(reading.tobytes() in pickled for reading in late_readings)
    forecast = model.what_if(controller, **asked)
    assert forecast.overshoot is not None
    restored = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert restored.summary() == forecast.summary()
    pd.testing.assert_frame_equal(restored.evidence, forecast.evidence)


def test_drawn_noise_models_that_overflow_leave_the_interval_unbounded(model, record):
    y, u = record
    uncertainty = model._data.uncertainty
    vague = replace(uncertainty, filter_changes=1e4 * uncertainty.filter_changes)
    model = gaussian.GaussianModel(replace(model._data, uncertainty=vague))
    logs = timed(np.where(np.arange(len(y)) < 900, y, np.nan), u)
    forecast = model.what_if("logged", initial=logs, horizon=5)
    assert np.isfinite(forecast.value)
    assert forecast.interval == (-np.inf, np.inf)


def test_predict_and_a_history_and_the_residuals_agree(model, record):
    y, u = (series[:500] for series in record)
    expected = y[-1] - model.residuals(timed(y, u))[-1]
    assert model.predict(y[:-1], u[:-1]) == pytest.approx(expected, abs=EXACT)
    assert model.what_if(u[-2:], initial=(y[:-1], u[:-1])).mean[1] == pytest.approx(expected)
    table = model.diagnose(steps=1).table
    assert table.k_step_fit.item() == pytest.approx(table.one_step_fit.item())


def test_simulated_runs_have_the_forecasts_spread(model, rng):
    asked, episodes = {"horizon": 30, "reference": 2}, 4000
    forecast = model.what_if(gaussian.PID(1, 0.05), **asked)
    runs = model.simulate(gaussian.PID(1, 0.05), episodes=episodes, seed=seed_from(rng), **asked)
    observed = runs.to_frame().observation.to_numpy(float).reshape(episodes, -1)
    variance = forecast.covariance[1:, 0, 0]
    errors = observed.mean(axis=0) - forecast.mean[:, 0]
    assert (np.abs(errors[1:]) < STANDARD_ERRORS * np.sqrt(variance / episodes)).all()
    np.testing.assert_allclose(
        observed.var(axis=0)[1:], variance, rtol=STANDARD_ERRORS * np.sqrt(2 / episodes)
    )


def test_a_file_keeps_the_noise_model_and_the_period(model, record, tmp_path):
    model.save(tmp_path / "tank.mcesid")
    loaded = mcesid.load(tmp_path / "tank.mcesid")
    assert loaded.summary() == model.summary()
    assert loaded.process_model().summary() == model.process_model().summary()
    assert loaded.what_if("logged").interval == model.what_if("logged").interval
    assert loaded.log_loss(timed(*record)) == model.log_loss(timed(*record))


@pytest.mark.parametrize(
    "drift",
    [
        lambda rng, rows: np.linspace(0, 15, rows),
        lambda rng, rows: rng.normal(0, 0.05, rows).cumsum(),
        lambda rng, rows: 4 * np.exp(-np.arange(rows) / 300),
    ],
    ids=["ramp", "random walk", "warming up"],
)
def test_a_drifting_sensor_leaves_the_gain_alone(rng, drift):
    u, y = stepped(rng)
    y += drift(rng, len(y)) + rng.normal(0, 0.2, len(y))
    assert_near_truth(gaussian.fit(single(y, u)).dc_gain, 2, widest=0.05)


@pytest.mark.filterwarnings("ignore:.*outside the logged range")
def test_a_forecast_from_the_logs_carries_a_steady_drift_on(rng):
    u, y = stepped(rng, 1500)
    y += np.linspace(0, 15, 1500)
    logs = single(y[:1200] + rng.normal(0, 0.1, 1200), u[:1200])
    forecast = gaussian.fit(logs).what_if(u[1199:-1], initial=logs)
    np.testing.assert_allclose(forecast.mean[1:, 0], y[1200:], atol=0.1)


def test_feedback_with_a_test_signal_leaves_the_gain_alone(rng):
    u, y = under_pi(rng, dither=3)
    assert_near_truth(gaussian.fit(single(y, u), feedthrough=False).dc_gain, 2, widest=0.5)


def test_feedback_with_no_test_signal_gives_no_confident_gain(rng):
    u, y = under_pi(rng, dither=0.02)
    with pytest.warns(McesidWarning, match="in answer to the outputs"):
        gain = gaussian.fit(single(y, u), feedthrough=False).dc_gain
    assert (gain.lower.item(), gain.upper.item()) == (-np.inf, np.inf)


def test_an_integrator_has_a_slope_and_no_bound_on_its_gain(rng):
    u, _ = stepped(rng)
    y = lfilter([0, 0, 0.05], [1, -1], u) + rng.normal(0, 0.3, len(u))
    model = gaussian.fit(timed(y, u + 40))
    assert model.dc_gain.value.item() == model.dc_gain.upper.item() == np.inf
    plant = model.process_model()
    assert (plant.gain, plant.time_constants) == (np.inf, (np.inf,))
    assert plant.slope == pytest.approx(0.005, rel=0.01)


def test_a_dead_time_beyond_the_longest_lags_is_found(rng):
    u, y = stepped(rng)
    model = gaussian.fit(single(lfilter([0] * 40 + [1], 1, y) + rng.normal(0, 0.2, len(y)), u))
    assert model.process_model().dead_time == pytest.approx(43, abs=0.3)


def test_an_output_that_is_read_every_few_rows_sits_beside_one_that_is_not(rng):
    u, y = stepped(rng)
    lab = lfilter([0, 0, -0.1], [1, -0.9], u) + rng.normal(0, 0.05, len(u))
    lab[np.arange(len(u)) % 7 > 0] = np.nan
    table = {"y": y + rng.normal(0, 0.1, len(u)), "lab": lab, "u": u}
    logs = mcesid.Logs.from_frame(table, observation=["y", "lab"], action="u")
    model = mcesid.fit(logs)
    assert_near_truth(model.dc_gain, [[2], [-1]], widest=0.01)
    assert (model.diagnose().table.free_run_fit > 90).all()
    assert model.free_run(logs).shape == model.residuals(logs).shape == (len(u), 2)
    with pytest.raises(InputError, match="Only the automatic lags"):
        gaussian.fit(logs, lags=1)
    with pytest.raises(InputError, match="given an input"):
        gaussian.fit(mcesid.Logs.from_frame(table, observation=["y", "lab"]))
    with pytest.raises(InputError, match="split"):
        mcesid.cross_validate(logs)


def test_a_seldom_read_output_gets_no_spurious_noise_model(rng):
    """Its readings hardly show the noise's dynamics, so any flaw in the likelihood picks them."""
    for _ in range(3):
        u, y = stepped(rng)
        y = np.where(np.arange(len(y)) % 5, np.nan, y + rng.normal(0, 0.1, len(y)))
        forecast = mcesid.fit(timed(y, u)).what_if("logged", horizon=5)
        assert forecast.interval == pytest.approx([forecast.value] * 2, rel=SELDOM_READ_WIDTH)


@pytest.mark.parametrize("persistence", [0.0, 0.9])
def test_dropped_rows_are_bridged_without_bias(rng, persistence):
    u = lfilter([1], [1, -persistence], rng.normal(0, 3, 3000))
    y = lfilter(NUMERATOR, DENOMINATOR, u) + rng.normal(0, 0.05, 3000)
    table = pd.DataFrame({"t": np.arange(3000) / 2, "y": y, "u": u})[rng.random(3000) > 0.35]
    logs = mcesid.Logs.from_frame(table, step="t", observation="y", action="u")
    model = gaussian.fit(logs)
    assert model.period == 0.5
    assert_near_truth(model.dc_gain, 2, widest=0.25)
    assert len(model.free_run(logs)) == len(table)


def test_a_long_outage_is_not_bridged(rng):
    u, y = stepped(rng)
    y += rng.normal(0, 0.05, len(y))
    u[500:620] = np.nan
    assert_near_truth(gaussian.fit(single(y, u)).dc_gain, 2, widest=0.005)


def test_the_logged_controller_keeps_its_memory(rng):
    """Without the controller's derivative term this unstable plant would hardly be damped."""
    u, y = np.zeros((2, 3000))
    for t in range(1, len(y) - 1):
        u[t] = -2 * y[t] - 5 * (y[t] - y[t - 1]) + rng.normal(0, 0.3)
        y[t + 1] = 2 * y[t] - 0.99 * y[t - 1] + 0.1 * u[t] + rng.normal(0, 0.02)
    with holding_warnings():  # of the feedback, and of a pole that is all but on the circle
        model = gaussian.fit(single(y[:-1], u[:-1]), feedthrough=False)
        forecast = model.what_if("logged", horizon=60)
    assert forecast.covariance[-1].item() == pytest.approx(y.var(), rel=0.15)
    assert forecast.action_covariance[-1].item() == pytest.approx(u.var(), rel=0.15)
