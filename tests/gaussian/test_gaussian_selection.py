"""The automatic lags and delays, and the question of feedthrough."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import mcesid
from helpers import INPUTS, STANDARD_ERRORS
from linear import RIG_DELAYS, logs_of, rig, rig_logs, run, single
from mcesid import InputError, McesidWarning, gaussian

EXACT = 1e-9
UNLIKELY = 1e-6


@pytest.mark.parametrize("select", ["simulation", "bic"])
def test_lags_and_delay_are_found(rng, select):
    model = gaussian.fit(logs_of(run(rng, 2000, delay=3)), lags="auto", select=select)
    assert (model.lags, model.delay) == ((2, 2), 3)


def test_each_input_gets_its_own_delay(rng):
    logs = rig_logs(rig(rng, 1500))
    model = gaussian.fit(logs, lags="auto", feedthrough=True)
    assert (model.lags, model.delay, model.feedthrough) == ((2, 2), RIG_DELAYS, False)
    named = gaussian.fit(logs, lags=2, delay={"d": 1, "u": 2, "v": 0})
    np.testing.assert_array_equal(named.B, model.B)
    assert gaussian.fit(logs, lags="auto", delay=[0, 0, 0]).delay == 0


def test_a_free_run_beats_the_one_step_choice_where_the_response_is_long(rng):
    """An echo after 15 samples lies beyond the lags that select="bic" tries."""
    u = rng.normal(size=1600)
    y = lfilter([0, 1, *np.zeros(14), 0.5], [1, -0.5], u) + rng.normal(0, 0.05, 1600)
    train, test = single(y[:1000], u[:1000]), single(y[1000:], u[1000:])
    fits = [
        gaussian.fit(train, lags="auto", select=criterion).diagnose(test).table.free_run_fit.item()
        for criterion in ("simulation", "bic")
    ]
    assert fits[0] > 90 > 75 > fits[1]


def held_steady(rng, pole, rows=800):
    """Logs of y[t+1] = pole y[t] + u[t] + noise, under feedback with a changing set point."""
    signal = rng.normal(size=rows // 4).repeat(4)
    noise = rng.normal(0, 0.1, rows)
    y = lfilter([0, 1], [1, -0.7], signal + noise)
    return single(y, signal - (pole - 0.7) * y)


def test_an_unstable_system_under_feedback_is_not_traded_for_a_stable_model(rng):
    with pytest.warns(McesidWarning, match="model is unstable"):
        model = gaussian.fit(held_steady(rng, 1.2), lags="auto")
    assert model.delay == 0
    assert model.poles[0] == pytest.approx(1.2, abs=0.02)
    with pytest.warns(McesidWarning, match="never settles"):
        assert np.isinf(model.dc_gain.upper).all()


def test_an_unstable_choice_is_avoided_where_a_stable_one_simulates_better(rng):
    """A fast unstable loop that the input does not drive lies beside a slow stable response."""
    u = rng.normal(size=1500)
    rows = np.arange(1500)
    hum = np.exp(rows / 300) * np.cos(2.0 * rows) * (rows < 990) * 0.02
    y = lfilter([0, 1], [1, -0.8], u) + hum + rng.normal(0, 0.001, 1500)
    with pytest.warns(McesidWarning, match="model is unstable"):
        gaussian.fit(single(y[:990], u[:990]), lags="auto", select="bic")
    assert np.abs(gaussian.fit(single(y, u), lags="auto").poles).max() < 1


def test_a_noise_free_system_gets_no_more_lags_than_it_has(rng):
    u = rng.normal(size=600)
    logs = single(lfilter([0, 0, 1, 0.5], [1, -1.5, 0.7], u), u)
    model = gaussian.fit(logs, lags="auto", feedthrough=True)
    assert (model.lags, model.delay, model.feedthrough) == ((2, 2), 1, False)


def test_the_lags_do_not_swallow_an_early_step(rng):
    u = np.arange(300) >= 12
    y = lfilter([0, 0, 0.2], [1, -0.9], u + rng.normal(0, 0.01, 300))
    gain = gaussian.fit(single(20 + y, 1.0 * u), lags="auto").dc_gain
    assert abs(gain.value - 2) < STANDARD_ERRORS * (gain.upper - gain.lower) / 3.92 < 0.2


def test_many_short_runs_and_one_tiny_run_are_fitted(rng):
    model = gaussian.fit(logs_of(*(run(rng, 8) for _ in range(150))), lags="auto")
    assert (model.lags, model.delay) == ((2, 2), 0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*unstable")  # as seven steps may well suggest
        assert gaussian.fit(logs_of(run(rng, 7)), lags="auto").lags == (1, 1)


def test_feedthrough_is_fitted_when_allowed_and_asked_about_when_unstated():
    logs = mcesid.read_logs(INPUTS / "feedthrough.csv", observation="y", action="u")
    for lags in (1, "auto"):
        model = gaussian.fit(logs, lags=lags, feedthrough=True)
        errors = np.append(model.standard_errors.A, model.standard_errors.B)
        assert (np.abs(np.append(model.A, model.B) - [0.3, 1, -1]) < STANDARD_ERRORS * errors).all()
    rows = pd.read_csv(INPUTS / "feedthrough.csv")
    assert model.predict(rows.y[:5], rows.u[:6]) == pytest.approx(
        rows.y[5] - model.residuals(logs)[5]
    )
    for lags in (1, "auto"):
        with pytest.raises(InputError, match="feedthrough=True"):
            gaussian.fit(logs, lags=lags)


def test_feedthrough_is_asked_about_where_the_output_is_seldom_read(rng):
    u = rng.normal(size=1200)
    y = lfilter([1.2, 0.24], [1, -0.4], u) + rng.normal(0, 0.1, 1200)
    logs = single(np.where(np.arange(1200) % 4, np.nan, y), u)
    with pytest.raises(InputError, match="feedthrough=True"):
        gaussian.fit(logs)
    assert gaussian.fit(logs, feedthrough=True).dc_gain.value.item() == pytest.approx(2.4, abs=0.15)


def test_the_residual_test_sees_an_input_that_acts_only_within_its_row(rng):
    u = rng.normal(size=500)
    model = gaussian.fit(single(u + rng.normal(0, 0.3, 500), u), lags=1, feedthrough=False)
    assert model.diagnose().table.input_correlation_p.item() < UNLIKELY


def test_feedback_leaves_the_same_trace_so_it_must_be_stated(rng):
    noise, dither = rng.normal(size=(2, 2000))
    y = lfilter([0, 1], [1, -0.4], dither + noise)
    logs = single(y, dither - 0.5 * y)
    with pytest.raises(InputError, match="feedthrough=False"):
        gaussian.fit(logs)
    for stated in ({"feedthrough": False}, {"logging_policy": gaussian.LinearPolicy(-0.5, 0, 1)}):
        assert gaussian.fit(logs, **stated).poles[0] == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("feedthrough", [False, True])
def test_the_k_step_fit_is_that_of_restarted_forecasts(rng, feedthrough):
    frame = rig(rng, 61, feedthrough)
    steps = 3
    logs = rig_logs(frame[:60])
    model = gaussian.fit(logs, lags=2, delay=RIG_DELAYS, feedthrough=feedthrough)
    starts = range(60 - 3 - steps)
    ahead = [model.free_run(rig_logs(frame[first:]))[3 + steps] for first in starts]
    measured = frame[["x", "y"]].to_numpy()[3 + steps : 60]
    errors = np.linalg.norm(measured - ahead, axis=0)
    spread = np.linalg.norm(measured - measured.mean(0), axis=0)
    table = model.diagnose(logs, steps=steps).table
    np.testing.assert_allclose(table.k_step_fit, 100 * (1 - errors / spread), atol=EXACT)
    np.testing.assert_allclose(model.diagnose(logs, steps=1).table.k_step_fit, table.one_step_fit)
    with pytest.raises(InputError, match="fewer steps"):
        model.diagnose(logs, steps=60)


def test_a_covariate_of_names_is_refused(rng):
    frame = rig(rng).assign(d=rng.choice([3, 7, 9], 300))
    roles = {"observation": "x", "action": "u", "covariates": "d", "categorical": "d"}
    with pytest.raises(InputError, match="'d' holds names"):
        gaussian.fit(mcesid.Logs.from_frame(frame, **roles))
