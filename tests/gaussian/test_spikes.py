"""A false reading is an empty cell, and a real jump is not a false reading."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from linear import assert_near_truth, packed, single, stepped
from mcesid import McesidWarning, gaussian

LAGS = {"lags": 2, "delay": 3}


@pytest.fixture
def table(rng):
    u, y = stepped(rng, 600)
    return pd.DataFrame({"y": y + lfilter([0.05], [1, -0.9], rng.normal(size=600)), "u": u})


@pytest.mark.parametrize(
    ("channel", "rows"),
    [
        ("y", [300]),
        ("y", [0, 599]),
        ("y", [100, 102, *range(400, 408)]),
        ("y", list(range(200, 290))),
        ("u", [310]),
    ],
    ids=["one", "the ends", "bursts", "stuck", "an input"],
)
def test_a_spike_gives_the_fit_of_an_empty_cell(table, channel, rows):
    spiked, emptied = table.copy(), table.copy()
    spiked.loc[rows, channel] = -9939.0
    emptied.loc[rows, channel] = np.nan
    with pytest.warns(McesidWarning, match=f"'{channel}' has .* in rows? {rows[0]}"):
        model = gaussian.fit(single(**spiked), **LAGS)
    assert model.spikes.values.tolist() == [[row, channel, -9939.0] for row in rows]
    np.testing.assert_array_equal(packed(model), packed(gaussian.fit(single(**emptied), **LAGS)))


def test_spikes_are_kept_on_request_in_these_logs_and_in_others(table):
    clean = gaussian.fit(single(**table), **LAGS)
    table.loc[300, "y"] = 500.0
    kept = gaussian.fit(single(**table), keep_spikes=True, feedthrough=False, **LAGS)
    assert kept.spikes.empty
    assert kept.residuals(single(**table))[300] > 400
    with pytest.warns(McesidWarning, match="row 300"):
        assert np.isnan(clean.residuals(single(**table))[300])


def test_a_spike_at_the_end_does_not_start_a_forecast(table):
    model = gaussian.fit(single(**table), **LAGS)
    level = table.y.iloc[-1]
    table.loc[599, "y"] = 500.0
    with pytest.warns(McesidWarning, match="row 599"):
        forecast = model.what_if(np.zeros(3), initial=single(**table))
    assert forecast.mean[0].item() == pytest.approx(level, abs=0.5)
    assert forecast.covariance[0].item() == pytest.approx(model.covariance.item())


def pulse_test(rng):
    u = rng.normal(0, 0.01, 600)
    u[[100, 350]] = 50
    return u


def brief_holds(rng):
    return 10.0 * (rng.random(200) < 0.2).repeat(3)


def early_step(rng):
    return 10.0 * (np.arange(600) >= 12)


@pytest.mark.parametrize("inputs", [pulse_test, brief_holds, early_step])
def test_a_fast_plant_that_follows_its_input_has_no_spikes(rng, inputs):
    u = inputs(rng)
    y = lfilter([0, 0, 0.95], [1, -0.05], u + rng.normal(0, 0.02, 600))
    model = gaussian.fit(single(y, u), lags=1, delay=1)
    assert model.spikes.empty
    assert_near_truth(model.dc_gain, 1, widest=0.01)


def test_a_coarse_sensor_and_a_real_upset_have_no_spikes(table):
    upset = lfilter([1], [1, -0.9], 30.0 * (table.index == 250))
    for y in (np.round(table.y / 2) + 0.5, table.y + upset):
        assert gaussian.fit(single(y, table.u), feedthrough=False, **LAGS).spikes.empty
