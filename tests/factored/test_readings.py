"""Real-valued columns, covariates that change, and scales that go one way."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import mcesid
from cohorts import assert_effect_is_covered, cohort, cohort_logs, has_no_memory, true_effect
from everyday import assert_covers
from helpers import STANDARD_ERRORS
from mcesid import Logs, McesidWarning, factored
from mcesid.base.kernels import core, make_team

ROLES = {"episode": "unit", "step": "step", "observation": "x", "action": "u"}
ROUNDING = 1e-9
PROBABILITY = 0.04  # of a bin, from 10,000 steps


def table_of(rng, start, act, move, units=2000, steps=6):
    x, rows = start(units), []
    for step in range(steps):
        u = act(x)
        rows.append(pd.DataFrame({"unit": range(units), "step": step, "x": x, "u": u}))
        x = move(x, u)
    return pd.concat(rows).sort_values(["unit", "step"], ignore_index=True)


def pressures(rng, units=2000, act=None):
    return table_of(
        rng,
        lambda size: rng.normal(130, 18, size).round(1),
        act or (lambda x: rng.integers(2, size=len(x))),
        lambda x, u: (0.8 * x + 28 - 4 * u + rng.normal(0, 10, len(x))).round(1),
        units,
    )


def test_the_spline_kernel_agrees_with_a_dense_design(rng):
    first, second = rng.normal(size=(2, 200))
    second[:9] = np.nan
    line, knots = [0.0, 1.0], [-1.0, 0.0, 0.5, 2.0]
    of_first = np.column_stack([1 - first, first, 0 * first])
    hats = [np.nan_to_num(np.interp(second, knots, unit)) for unit in np.eye(4)]
    of_second = np.column_stack([*hats, np.isnan(second)])
    products = (of_first[:, :, None] * of_second[:, None]).reshape(200, -1)
    dense = np.column_stack([np.ones(200), of_second, products])
    design = core.SplineDesign([[], [(1, knots)], [(0, line), (1, knots)]])
    theta, weights, targets = rng.normal(size=design.size), rng.random(200), rng.normal(size=200)
    found = design.predict([first, second], 200, theta, make_team(2))
    np.testing.assert_allclose(found, dense @ theta, atol=ROUNDING)
    sums = design.normal_equations([first, second], weights, targets, make_team(2))
    expected = (np.column_stack([dense, targets]).T * weights) @ dense
    np.testing.assert_allclose(sums, expected, atol=ROUNDING)


@pytest.mark.parametrize("direction", [0, 1])
def test_the_bins_of_drawn_readings_have_the_stated_probabilities(rng, direction):
    slices = [0, 2, 3], [0.3, 0.7, 1.0], [-1.0, 0.0, 1.5], [0.5, 0.4, 1.0]
    kernel = core.ReadingKernel(*slices, [np.nan, 0.1], [-0.5, 0.2, 0.9, 2.0], -9, 9, direction, 0)
    size, of_levels = 100_000, np.array([0.4, 0.3, 0.2, 0.1])
    levels = rng.choice(4, size, p=of_levels).astype(np.uint16)
    streams = rng.integers(2**64, size=size, dtype=np.uint64)
    means, present = np.full(size, 0.3), np.full(size, 0.25)
    _, bins = kernel.draw(means, present, levels, streams, 0, make_team(2))
    stated = kernel.bin_probabilities(means[:1], present[:1], of_levels[None], make_team(1))[0]
    tolerance = STANDARD_ERRORS * 0.5 / size**0.5
    np.testing.assert_allclose(np.bincount(bins, minlength=5) / size, stated, atol=tolerance)


def test_a_threshold_between_the_bins_is_not_biased(rng, tmp_path):
    truth = pressures(rng, 200_000, lambda x: 1 * (x >= 141)).query("step < 5").x.ge(145).mean() * 5
    logs = Logs.from_frame(pressures(rng), **ROLES)
    model = mcesid.fit(logs)
    forecast = model.what_if(lambda x: 1 * (x >= 141), horizon=5, reward=lambda x: x >= 145)
    assert_covers(forecast, truth, widest=0.2)
    policy = pd.DataFrame({"x": ["..140.95", "140.96.."], "u": [0, 1]})
    assert model.what_if(policy, horizon=5, reward=lambda x: x >= 145).value == forecast.value
    model.save(tmp_path / "model.mcesid")
    loaded = mcesid.load(tmp_path / "model.mcesid")
    assert loaded.log_loss(logs) == model.log_loss(logs)
    assert loaded.effects().equals(model.effects())


def test_simulated_readings_are_exact_and_written_as_the_logs_are(rng):
    model = mcesid.fit(Logs.from_frame(pressures(rng), **ROLES))
    x = model.simulate(1, horizon=1, initial=151.3, episodes=4000).to_frame().observation
    assert set(x[::2]) == {151.3}
    assert x.equals(x.round(1))
    assert x[1::2].mean() == pytest.approx(0.8 * 151.3 + 24, abs=1.2)
    assert x[1::2].std() == pytest.approx(10, rel=0.07)


def test_a_prediction_is_from_the_exact_reading(rng):
    model = mcesid.fit(Logs.from_frame(pressures(rng), **ROLES))
    edges = model._data.schema.variables[0].axis.edges[1:-1]
    found = model.predict({"x": 151.3, "u": 1})["x"].to_numpy()[0].cumsum()[:-1]
    np.testing.assert_allclose(found, norm.cdf(edges, 0.8 * 151.3 + 24, 10), atol=PROBABILITY)


def drifts(rng):
    """Each step is far smaller than a bin."""
    return table_of(
        rng,
        lambda size: rng.uniform(0, 100, size),
        lambda x: rng.integers(2, size=len(x)),
        lambda x, u: x + 0.3 * u - 0.1,
        units=300,
        steps=30,
    )


def test_small_steps_add_up(rng):
    model = mcesid.fit(Logs.from_frame(drifts(rng), **ROLES))
    assert set(model.effects().query("column == 'x'").input) == {"x", "u"}
    x = model.simulate(1, horizon=100, initial=40.0, episodes=5).to_frame().observation
    assert x.max() == pytest.approx(60, abs=0.01)
    climb = model.to_discrete().what_if(1, horizon=50).marginal("x")
    assert np.ptp(climb.to_numpy() @ climb.columns.to_numpy()) == pytest.approx(10, rel=0.2)
    with pytest.warns(McesidWarning, match="takes 'x' beyond what the logs show"):
        model.what_if(1, horizon=100, initial=95.0, episodes=100)


def test_an_episode_ends_at_the_limit_that_the_logs_show(rng):
    table = drifts(rng).assign(
        x=lambda rows: rows.x - rows.groupby("unit").x.transform("first") * 0.98
    )
    table["over"] = table.x > 3.7
    table = table[table.groupby("unit").over.cumsum() - table.over == 0]
    model = mcesid.fit(Logs.from_frame(table, **ROLES, terminated="over", ending="state"))
    assert model.what_if(1, initial=0.0, reward=lambda u: 1).value == pytest.approx(19, abs=0.1)


def test_a_real_dose_acts_as_the_number_that_it_is(rng):
    table = table_of(
        rng,
        lambda size: rng.integers(2, size=size),
        lambda x: rng.normal(x, 1),
        lambda x, u: 1 * (rng.random(len(x)) < norm.cdf(u - 0.5)),
    )
    table["paid"] = rng.normal(2 * table.u, 0.3)
    model = mcesid.fit(Logs.from_frame(table, **ROLES, reward="paid"))
    for dose in (0.61, 0.67):
        assert_covers(model.what_if(dose, horizon=1), 2 * dose, widest=0.05)
    low, high = (
        model.what_if(dose, horizon=3, reward=lambda next_x: next_x) for dose in (0.61, 0.67)
    )
    assert high.model_value - low.model_value == pytest.approx(3 * 0.06 * 0.4, rel=0.6)


def test_readings_that_recur_or_stay_do_so_in_a_forecast(rng):
    def move(x, u):
        draws = rng.random(len(x))
        return np.select([draws < 0.2, draws < 0.6], [0.0, x], x + rng.gamma(2, size=len(x)))

    table = table_of(rng, lambda size: rng.gamma(2, size=size), lambda x: 0, move)
    model = mcesid.fit(Logs.from_frame(table, **ROLES))
    x = model.simulate(horizon=1, initial=2.5, episodes=4000).to_frame().observation[1::2]
    shares = [x.eq(0).mean(), x.eq(2.5).mean(), x.gt(2.5).mean()]
    np.testing.assert_allclose(shares, [0.2, 0.4, 0.4], atol=PROBABILITY)


@pytest.mark.parametrize("step", [1, 0.37])
def test_a_count_does_not_fall_at_the_end_of_its_range(rng, step):
    table = table_of(
        rng,
        lambda size: np.zeros(size) + (step < 1) * rng.random(size),
        lambda x: 1 * (rng.random(len(x)) < 0.3),
        lambda x, u: x + step * u,
        steps=12,
    )
    model = factored.fit(Logs.from_frame(table, **ROLES))
    with pytest.warns(McesidWarning, match="beyond what the logs show"):
        rows = model.simulate(1, horizon=16, episodes=500).to_frame()
    assert rows.groupby("episode").observation.diff().min() >= 0


def counts_up_to(rng, bound, steps):
    table = table_of(
        rng,
        np.zeros,
        lambda x: 1 * (rng.random(len(x)) < 0.8),
        lambda x, u: np.minimum(x + u, bound),
        steps=steps,
    )
    return pickle.loads(pickle.dumps(factored.fit(Logs.from_frame(table, **ROLES))))


def test_a_count_that_only_the_episodes_length_stopped_is_flagged(rng):
    with pytest.warns(McesidWarning, match="beyond what the logs show"):
        counts_up_to(rng, np.inf, steps=6).what_if(1, horizon=12, reward=lambda x: x)


def test_a_count_with_a_bound_is_forecast_without_a_warning(rng):
    forecast = counts_up_to(rng, 5, steps=13).what_if(1, horizon=12, reward=lambda x: x)
    assert forecast.value == pytest.approx(np.minimum(range(12), 5).sum(), abs=0.1)


def test_a_queue_that_outgrows_the_logs_is_flagged(rng):
    table = table_of(
        rng,
        np.zeros,
        lambda x: 1 * (rng.random(len(x)) < 0.7),
        lambda x, u: np.maximum(x + rng.poisson(0.8, len(x)) - 2 * u, 0),
        steps=30,
        units=200,
    )
    model = factored.fit(Logs.from_frame(table, **ROLES))
    with pytest.warns(McesidWarning, match="beyond what the logs show"):
        model.what_if(0, horizon=30, reward=lambda x: x)


def test_a_covariate_that_the_dose_changes_is_forecast(rng, tmp_path):
    table = cohort(rng, has_no_memory).assign(ward=0)
    logs = cohort_logs(table, observation="ward", covariates="ill")
    model = mcesid.fit(logs)
    forecast = model.what_if(1, baseline=0, horizon=10)
    assert_effect_is_covered(forecast, true_effect(has_no_memory), widest=0.15)
    held = model.simulate(1, horizon=3, given={"ill": 1}).to_frame()
    assert set(held.ill) == {1}
    with_observation = factored.fit(cohort_logs(table))
    assert model.log_loss(logs) < with_observation.log_loss(cohort_logs(table)) - 0.5
    model.save(tmp_path / "model.mcesid")
    loaded = mcesid.load(tmp_path / "model.mcesid")
    assert loaded.what_if(1, baseline=0, horizon=10, logs=logs).value == forecast.value


def test_a_changing_covariate_is_as_often_empty_as_in_the_logs(rng):
    table = pressures(rng).assign(lab=lambda rows: rows.x.where(rng.random(len(rows)) < 0.7))
    table["x"] = 1 * (rng.random(len(table)) < 0.5)
    model = pickle.loads(
        pickle.dumps(mcesid.fit(Logs.from_frame(table, **ROLES, covariates="lab")))
    )
    lab = model.simulate("logged", horizon=5, episodes=2000).to_frame().query("step == 5").lab
    assert lab.isna().mean() == pytest.approx(0.3, abs=PROBABILITY)
    assert lab.std() == pytest.approx(table.lab[table.step == 5].std(), rel=0.1)
