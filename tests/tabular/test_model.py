"""Predicting, scoring, simulating and forecasting."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import mcesid
from helpers import random_logs, random_system, transitions
from mcesid import DiscreteModel, InputError, Logs, McesidWarning
from reference import random_policy

EXACT = 1e-11
SAMPLING = 0.015  # four standard errors of a share among 20,000 episodes


def test_a_known_matrix_comes_back(rng):
    matrix = random_policy(rng, 4, 2, 4)
    for form in (matrix, sparse.csr_matrix(matrix.reshape(8, 4))):
        model = DiscreteModel.from_matrix(form, terminal=["d"], state_space=list("abcd"))
        assert_allclose(model.transition_matrix()[:3], matrix[:3], atol=EXACT)
        assert model.transition_matrix(sparse=True).toarray()[6:].tolist() == [[0, 0, 0, 1]] * 2
        assert_allclose(model.predict("b", 1), matrix[1, 1], atol=EXACT)


def test_a_bad_matrix_names_its_row(rng):
    matrix = random_policy(rng, 3, 2, 3)
    matrix[2, 1] *= 0.5
    with pytest.raises(InputError, match=r"state 2 and action 1 sums to 0\.5"):
        DiscreteModel.from_matrix(matrix)


def test_log_loss_is_in_bits_and_reads_labels(rng):
    model = random_system(rng, state_space=list("edcba"))
    matrix = model.transition_matrix()
    logs = Logs.from_arrays([["a", "c", "c"]], [[1, 0]])
    assert model.log_loss(logs) == pytest.approx(
        -np.log2(matrix[4, 1, 2] * matrix[2, 0, 2]) / 2, abs=EXACT
    )


def test_unknown_labels_say_how_to_declare_them(rng):
    model = random_system(rng)
    with pytest.raises(InputError, match=r"state 9 is unknown.*state_space="):
        model.log_loss(Logs.from_arrays([[0, 9]], [[0]], state_space=10))
    with pytest.raises(InputError, match=r"action -1 is unknown.*action_space="):
        model.predict(0, -1)


@pytest.mark.parametrize("shape", [(5, 2), (5, 2, 5)])
def test_forecast_against_a_plain_loop(rng, shape):
    model = random_system(rng, terminal=[4])
    reward = rng.normal(size=shape)
    policy = random_policy(rng, 6, 5, 2)
    matrix = model.transition_matrix()
    forecast = model.what_if(policy, horizon=6, reward=reward, discount=0.9)
    present = model.initial
    value = 0.0
    for step in range(6):
        assert_allclose(forecast.occupancy[step], present, atol=EXACT)
        flow = (present[:, None] * policy[step])[..., None] * matrix
        value += 0.9**step * (flow * reward.reshape(5, 2, -1))[:4].sum()
        present = flow.sum(axis=(0, 1))
    assert forecast.value == pytest.approx(value, abs=EXACT)
    assert forecast.unfinished == pytest.approx(1 - present[4], abs=EXACT)


@pytest.mark.parametrize(
    "reward",
    [[0, 1], np.array([[[0, 1]], [[0, 1]]]), lambda o: o == 1, lambda o, a, n: n == 1],
    ids=["states", "transitions", "function of the state", "function of the transition"],
)
def test_a_terminal_reward_is_paid_once(reward):
    model = DiscreteModel.from_matrix([[[0.5, 0.5]], [[0, 1]]], terminal=[1])
    assert model.what_if([0, 0], horizon=10, reward=reward).value == pytest.approx(
        1 - 0.5**10, abs=EXACT
    )


def test_every_form_of_policy(rng, tmp_path):
    model = random_system(rng, 3, 2, action_space=["wait", "fix"])
    table = pd.DataFrame({"state": [2, 0, 1], "action": ["fix", "wait", "wait"]})
    table.to_csv(tmp_path / "rule.csv", index=False)
    forms = [
        ["wait", "wait", "fix"],
        {0: "wait", 1: [1, 0], 2: {"fix": 1}},
        lambda o: np.where(o == 2, "fix", "wait"),
        lambda o: "fix" if o == 2 else "wait",
        table,
        table.assign(probability=1.0),
        pd.DataFrame({"state": [0, 1, 2], "fix": [0, 0, 1], "wait": [1, 1, 0]}),
        tmp_path / "rule.csv",
    ]
    expected = model.what_if(np.eye(2)[[0, 0, 1]], horizon=4).occupancy
    for form in forms:
        assert_allclose(model.what_if(form, horizon=4).occupancy, expected, atol=EXACT)


def test_simulation_follows_the_forecast(rng):
    policy = random_policy(rng, 5, 2)
    for model in (random_system(rng, terminal=[4]), mcesid.fit(random_logs(rng))):
        rows = model.simulate(policy, horizon=3, episodes=20_000).to_frame()
        last = np.bincount(rows.groupby("episode").observation.last(), minlength=5) / 20_000
        assert_allclose(last, model.what_if(policy, horizon=3).occupancy[3], atol=SAMPLING)


def test_simulation_is_seeded(rng):
    model = random_system(rng)
    runs = [transitions(model.simulate([0] * 5, seed=seed, episodes=3)) for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


def test_a_rule_that_rests_on_one_logged_use_warns(rng):
    actions = np.zeros((20, 10), dtype=int)
    actions[0, 0] = 1
    logs = Logs.from_arrays(rng.integers(3, size=(20, 11)), np.array(["wait", "fix"])[actions])
    model = mcesid.fit(logs)
    with pytest.warns(McesidWarning, match="'fix'"):
        forecast = model.what_if(["fix"] * 3, horizon=10)
    assert forecast.evidence.times_logged.sum() == 1


def test_models_are_immutable(rng):
    model = mcesid.fit(random_logs(rng))
    with pytest.raises(ValueError, match="read-only"):
        model.theta[0] = 1
    with pytest.raises(AttributeError):
        model.initial = None
