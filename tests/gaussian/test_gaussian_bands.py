"""Uncertainty in the coefficients, and the bands and intervals that follow from it."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm
from statsmodels.api import OLS
from statsmodels.tsa.api import VAR

import mcesid
from helpers import FIXTURES, STANDARD_ERRORS
from linear import RIG_DELAYS, logs_of, regression, rig, rig_logs, run, single
from mcesid import InputError, McesidWarning, gaussian

# The standard error of a 2.5% quantile of 1,000 draws, in standard deviations.
QUANTILE_ERROR = np.sqrt(0.025 * 0.975 / 1000) / norm.pdf(1.96)
LOGS = 300
FEWEST_HITS = 0.9 * LOGS  # which a rate of 95% misses once in 10,000 times


def test_the_covariance_is_statsmodels(rng):
    o, u = run(rng)
    model = gaussian.fit(mcesid.Logs.from_arrays(o, u), lags=(2, 1))
    expected = VAR(o, exog=np.vstack([u[:1], u])).fit(2).cov_params()
    # statsmodels orders the constant, the input and then the lags, with the outputs innermost.
    order = np.arange(12).reshape(6, 2)[[2, 3, 4, 5, 1, 0]].T.ravel()
    np.testing.assert_allclose(
        model.parameter_covariance, np.asarray(expected)[np.ix_(order, order)]
    )


def test_a_band_on_one_coefficient_is_its_confidence_interval(rng):
    runs = [run(rng, 2000, a=np.array([[[0.5]]]), b=np.array([[[1.0]]]), offset=0.0)]
    model = gaussian.fit(logs_of(*runs), lags=1)
    # A fit sometimes gains a rival by chance, so drop it.
    model = gaussian.GaussianModel(replace(model._data, rival=None))
    x, y = regression(runs, 1, 1)
    ols = OLS(y, x).fit()
    band = model.step_response(2)
    np.testing.assert_allclose(
        [band.lower[1].item(), band.upper[1].item()],
        ols.conf_int()[1],
        atol=STANDARD_ERRORS * QUANTILE_ERROR * ols.bse[1],
        rtol=0,
    )


@pytest.mark.slow
@pytest.mark.parametrize("is_on_the_sensor", [False, True])
def test_the_band_of_the_gain_covers_the_truth(rng, is_on_the_sensor):
    """Noise on the sensor biases least squares by many standard errors."""
    hits = 0
    widths = []
    gains = []
    for _ in range(LOGS):
        u, noise = rng.normal(size=(2, 600))
        y = lfilter([0, 1], [1, -0.7], u) + lfilter(
            [0.5], [1, -0.7 * (not is_on_the_sensor)], noise
        )
        band = gaussian.fit(single(y, u), lags=1).dc_gain
        hits += band.lower.item() <= 1 / 0.3 <= band.upper.item()
        widths.append((band.upper - band.lower).item())
        gains.append(band.value.item())
    assert hits >= FEWEST_HITS
    if not is_on_the_sensor:
        error = STANDARD_ERRORS / np.sqrt(2 * LOGS)
        assert np.std(gains) == pytest.approx(np.median(widths) / 3.92, rel=error)


@pytest.mark.slow
def test_the_intervals_of_a_cost_cover_the_truth(rng):
    steps = 8
    hits = np.zeros(2)

    def cost(push):
        mean = lfilter([0, 1], [1, -0.7], np.full(steps + 1, push))
        return mean @ mean + 0.25 * np.cumsum(0.49 ** np.arange(steps)).sum()

    for _ in range(LOGS):
        u, noise = rng.normal(size=(2, 300))
        model = gaussian.fit(single(lfilter([0, 1], [1, -0.7], u + 0.5 * noise), u), lags=1)
        forecast = model.what_if(np.full(steps, 0.5), baseline=np.zeros(steps), initial=0)
        ends = np.array([forecast.interval, forecast.difference_interval])
        truth = np.array([cost(0.5), cost(0.5) - cost(0)])
        hits += (ends[:, 0] <= truth) & (truth <= ends[:, 1])
        assert (np.ptp(ends, axis=1) < 2 * truth).all()
    assert hits.min() >= FEWEST_HITS


@pytest.mark.slow
def test_bands_survive_a_file_and_a_forecast_survives_a_pickle(rng, tmp_path):
    logs = rig_logs(rig(rng, 600, feedthrough=True))
    model = gaussian.fit(logs, lags=(1, 2), delay=RIG_DELAYS, feedthrough=True)  # too few lags
    model.save(tmp_path / "rig.mcesid")
    loaded = mcesid.load(tmp_path / "rig.mcesid")
    assert loaded._data.rival is not None
    np.testing.assert_array_equal(loaded.dc_gain.lower, model.dc_gain.lower)
    np.testing.assert_array_equal(loaded.parameter_covariance, model.parameter_covariance)
    forecast = pickle.loads(pickle.dumps(loaded.what_if("logged", horizon=2)))
    assert forecast.interval == model.what_if("logged", horizon=2).interval


def test_residuals_that_no_lags_whiten_put_a_caution_on_the_band(rng):
    u, noise = rng.normal(size=(2, 2000))
    y = lfilter([0, 1], 1, u) + lfilter([1, *[0] * 17, 0.9], 1, noise)
    model = gaussian.fit(single(y, u), lags=1)
    assert model.dc_gain.value.shape == (1, 1)
    with pytest.warns(McesidWarning, match="may miss the truth"):
        _ = model.dc_gain.lower
    assert "may miss the truth" in model.what_if(np.ones(3)).summary()


def test_what_the_logs_do_not_identify_has_no_bounds(rng):
    with pytest.warns(McesidWarning, match="does not excite"):
        model = gaussian.fit(single(rng.normal(size=100), np.full(100, 0.5)))
    assert (model.dc_gain.lower.item(), model.dc_gain.upper.item()) == (-np.inf, np.inf)


def test_a_model_from_the_first_release_has_responses_and_no_bands():
    model = mcesid.load(FIXTURES / "v1-gaussian.mcesid")
    np.testing.assert_allclose(model.step_response(500).value[-1], model.dc_gain.value)
    assert np.isnan(model.dc_gain.lower).all()
    assert (model.parameter_covariance, model.what_if("logged").interval) == (None, None)


def test_bad_responses_are_refused(rng):
    model = gaussian.fit(logs_of(run(rng)), lags=2)
    with pytest.raises(InputError, match="radians a sample"):
        model.frequency_response([10.0])
    with pytest.raises(InputError, match="limit"):
        model.step_response(10**12)
