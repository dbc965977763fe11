"""Checked values on thinly logged states, and on episodes that differ or end at once."""

import pickle

import numpy as np
import pandas as pd
import pytest

import mcesid
from helpers import STANDARD_ERRORS, written
from mcesid import Logs

ALGEBRA = 1e-9
WIDTH = 0.45  # relative: three standard errors of one from twenty groups

pytestmark = pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")


def test_errors_of_a_model_on_thin_rows_are_taken_off(rng):
    """Each half of the states keeps to itself, which a model with no features cannot see."""
    half, episodes, steps = 400, 400, 5
    sides = rng.random((episodes, 1)) < 0.1
    states = rng.integers(half, size=(episodes, steps + 1)) + half * sides
    logs = Logs.from_arrays(states, state_space=2 * half)
    blind = mcesid.features.function(lambda state, action, reached: reached % 2)
    model = mcesid.fit(logs, blind, penalty=1.0, lookahead=0)
    forecast = model.what_if(reward=np.arange(2 * half) >= half, horizon=steps)
    logged = steps * sides.mean()
    assert forecast.model_value > 3 * logged
    assert abs(forecast.value - logged) < (forecast.model_value - logged) / 4


def two_halves(rng, episodes, steps, half=300):
    """The action is the half of the states to go to, and the upper half pays 1 on average."""
    actions = rng.integers(2, size=(episodes, steps))
    sides = np.column_stack([np.zeros(episodes, int), actions])
    states = rng.integers(half, size=sides.shape) + half * sides
    rewards = rng.normal(sides[:, :-1], 1.5)
    return Logs.from_arrays(states.astype(str), actions, rewards=rewards)


def test_a_policy_that_seeks_the_paying_states_is_not_shrunk_with_their_rewards(rng):
    """With ten noisy steps a state, the regression takes about half off each one's effect."""
    steps = 10
    model = mcesid.fit(two_halves(rng, episodes=600, steps=steps))
    for forecaster in (model, pickle.loads(pickle.dumps(model))):
        forecast = forecaster.what_if(1, horizon=steps)
        standard_error = (forecast.value - forecast.interval[0]) / 1.96
        assert forecast.model_value < 0.9 * (steps - 1)
        assert forecast.value == pytest.approx(steps - 1, abs=STANDARD_ERRORS * standard_error)


def test_errors_that_cancel_in_the_logs_do_not_cancel_for_a_policy(rng):
    """Action 0 keeps to its half, and action 1 crosses. The model sees neither."""
    half, episodes, steps = 400, 1200, 6
    actions = rng.integers(2, size=(episodes, steps))
    sides = np.column_stack([rng.integers(2, size=episodes), actions]).cumsum(axis=1) % 2
    states = rng.integers(half, size=sides.shape) + half * sides
    logs = Logs.from_arrays(states, actions, state_space=2 * half)
    blind = mcesid.features.function(lambda state, action, reached: reached % 2)
    model = mcesid.fit(logs, blind, penalty=1.0, lookahead=0)
    is_upper = np.arange(2 * half) >= half
    forecast = model.what_if(1 * ~is_upper, reward=is_upper, horizon=steps)
    truth = steps - 1 + sides[:, 0].mean()
    assert truth - forecast.model_value > 2
    assert abs(forecast.value - truth) < (truth - forecast.model_value) / 8
    assert forecast.interval[0] < truth < forecast.interval[1]


@pytest.mark.parametrize("form", ["whole", "loaded", "reduced"])
@pytest.mark.parametrize("differing", ["state", "reward"])
def test_the_interval_allows_for_episodes_that_differ(rng, tmp_path, form, differing):
    episodes, steps = 200, 60
    heads = rng.random((episodes, steps + 1)) < rng.choice([0.1, 0.5], (episodes, 1))
    table = pd.DataFrame(
        {"episode": np.arange(episodes).repeat(steps + 1), "reward": heads.ravel()}
    )
    table["side"] = heads.ravel() if differing == "state" else rng.random(len(table)) < 0.5
    table = table.astype(int)
    roles = {"episode": "episode", "observation": "side", "reward": "reward"}
    if form == "reduced":
        logs = mcesid.reduce_logs(written(table, tmp_path, 3), **roles)
    else:
        logs = Logs.from_frame(table, **roles)
    model = mcesid.fit(logs, penalty=1.0, lookahead=0)
    if form == "loaded":
        model = pickle.loads(pickle.dumps(model))
    ideal = 2 * 1.96 * heads[:, :steps].sum(axis=1).std() / episodes**0.5
    assert np.ptp(model.what_if(horizon=steps).interval) == pytest.approx(ideal, WIDTH)


def test_an_episode_that_ends_at_its_first_observation_takes_no_step(rng):
    lengths = rng.geometric(0.3, 3000)
    table = pd.DataFrame({"episode": np.arange(len(lengths)).repeat(lengths)})
    table["page"] = rng.integers(3, size=len(table))
    table["left"] = table.episode != table.episode.shift(-1)
    logs = Logs.from_frame(table, observation="page", terminated="left", ending="state")
    fitted = mcesid.fit(logs, penalty=1.0, lookahead=0)
    error = lengths.std() / len(lengths) ** 0.5
    for model in (fitted, pickle.loads(pickle.dumps(fitted))):
        forecast = model.what_if(reward=np.ones(3), horizon=80)
        assert forecast.value == pytest.approx(lengths.mean() - 1, abs=error / 2)
        assert forecast.model_value == pytest.approx(lengths.mean() - 1, abs=error / 2)
        assert np.ptp(forecast.interval) == pytest.approx(2 * 1.96 * error, WIDTH)
        assert forecast.occupancy.sum(axis=1) == pytest.approx(1, ALGEBRA)
        assert forecast.endings.sum() + forecast.unfinished == pytest.approx(1, ALGEBRA)
        steps = model.simulate(horizon=80, episodes=len(lengths)).n_transitions / len(lengths)
        assert steps == pytest.approx(lengths.mean() - 1, abs=STANDARD_ERRORS * error)


@pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")
def test_a_last_reward_whose_arrival_was_not_logged_is_no_residual(rng):
    episodes, states = 400, 300
    visited = rng.integers(states, size=(episodes, 4))
    paid = 100.0 + 10 * (visited[:, 1:] >= states // 2)
    columns = {"state": visited[:, :-1], "action": rng.integers(3, size=paid.shape), "paid": paid}
    table = pd.DataFrame({name: column.ravel() for name, column in columns.items()})
    table["episode"] = np.arange(episodes).repeat(3)
    logs = Logs.from_frame(table, observation="state", action="action", reward="paid")
    forecast = mcesid.fit(logs, penalty=1.0, lookahead=0).what_if("logged", horizon=2)
    error = paid[:, :2].sum(axis=1).std() / episodes**0.5
    assert forecast.value == pytest.approx(2 * 105, abs=STANDARD_ERRORS * error)


def test_a_split_is_fair_when_many_episodes_are_alike(rng):
    lengths = rng.geometric(0.3, 4000)
    logs = Logs.from_arrays([rng.integers(3, size=length + 1) for length in lengths])
    error = lengths.std() * len(lengths) ** 0.5
    for seed in range(10):
        train, test = logs.split(0.5, seed=seed)
        assert abs(train.n_transitions - test.n_transitions) < STANDARD_ERRORS * error
