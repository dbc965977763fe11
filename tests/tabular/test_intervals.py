"""Bootstrap intervals, the warning of thin evidence, and policies and rewards as tables."""

import pickle

import numpy as np
import pandas as pd
import pytest

import mcesid
from helpers import random_logs
from mcesid import InputError, McesidWarning
from mcesid.tabular.evaluation.second_opinion import SecondOpinion

WIDTH = 0.2  # relative error of an interval's width from 400 replicates
EXACT = 1e-12


def coin_logs(rng, episodes, steps, probabilities):
    """The next state is a toss, whose probability is drawn once an episode."""
    tosses = rng.random((episodes, steps + 1)) < rng.choice(probabilities, (episodes, 1))
    return mcesid.Logs.from_arrays(tosses.astype(int)), tosses[:, 1:]


def heads(logs, **options):
    model = mcesid.fit(
        logs, mcesid.features.indicators(lambda o, a, n: n == 1), lookahead=0, penalty=0
    )
    return model.what_if("logged", horizon=1, reward=lambda o, a, n: n, logs=logs, **options)


@pytest.mark.slow
def test_a_bootstrap_has_the_width_of_the_episodes_not_of_the_transitions(rng, monkeypatch):
    monkeypatch.setattr(SecondOpinion, "of", lambda *_: None)
    # The usual interval would hide a bootstrap that is too narrow.
    monkeypatch.setattr("mcesid.tabular.evaluation.estimates.hulls", lambda _, resampled: resampled)
    logs, tosses = coin_logs(rng, 200, 30, [0.1, 0.9])
    with pytest.warns(McesidWarning, match="not enough"):
        forecast = heads(logs, bootstrap=400)
    low, high = forecast.interval
    assert low < forecast.value < high
    assert high - low == pytest.approx(2 * 1.96 * tosses.mean(axis=1).std() / 200**0.5, rel=WIDTH)


@pytest.mark.slow
def test_a_single_episode_and_aggregated_counts_are_resampled_too(rng):
    single_episode, tosses = coin_logs(rng, 1, 10_000, [0.3])
    table = {"o": [0, 0], "n": [0, 1], "times": [4900, 2100]}
    counted = mcesid.Logs.from_frame(table, observation="o", next_observation="n", count="times")
    for logs in (single_episode, counted):
        assert np.ptp(heads(logs, bootstrap=400, initial=0).interval) == pytest.approx(
            2 * 1.96 * tosses.std() / 7000**0.5, rel=WIDTH
        )


def test_a_saved_model_gives_the_same_intervals_and_a_difference_is_paired(rng, tmp_path):
    logs = random_logs(rng, episodes=100)
    model = mcesid.fit(logs)
    model.save(tmp_path / "model.mcesid")
    policy = 0.9 * model.logging_policy + 0.05
    original, loaded = (
        source.what_if(
            policy, horizon=10, reward=np.arange(5), baseline="logged", logs=logs, bootstrap=30
        )
        for source in (model, mcesid.load(tmp_path / "model.mcesid"))
    )
    assert original.interval == loaded.interval
    assert original.difference_interval[0] < original.difference < original.difference_interval[1]
    assert np.ptp(original.difference_interval) < np.ptp(original.interval) / 2


@pytest.mark.slow
def test_uncertainty_in_a_learnt_reward_widens_the_interval(rng):
    rewards = rng.normal(1.0, 2.0, (100, 4))
    logs = mcesid.Logs.from_arrays(np.zeros((100, 5), dtype=int), rewards=rewards)
    forecast = mcesid.fit(logs).what_if("logged", horizon=1, logs=logs, bootstrap=400)
    assert np.ptp(forecast.interval) == pytest.approx(2 * 1.96 * 2 / 400**0.5, rel=WIDTH)


def test_what_an_interval_needs_is_named(rng):
    logs = random_logs(rng)
    question = {"reward": np.ones(5), "bootstrap": 20}
    model = mcesid.fit(logs)
    with pytest.raises(InputError, match="needs the logs"):
        pickle.loads(pickle.dumps(model)).what_if("logged", **question)
    others = {"horizon": 2, "reward": np.arange(5), "logs": logs.split()[0]}
    lower, upper = model.what_if("logged", **question | others | {"bootstrap": 2}).interval
    plain = model.what_if("logged", **question | others | {"bootstrap": 0}).interval
    assert lower <= plain[0] < plain[1] <= upper
    known = mcesid.DiscreteModel.from_matrix(model.transition_matrix())
    with pytest.raises(InputError, match=r"from mcesid\.fit"):
        known.what_if(model.logging_policy, logs=logs, **question)


def test_many_scarcely_logged_pairs_add_up_to_a_warning(rng):
    states = np.tile(np.arange(100), (300, 1))
    actions = (np.arange(300) < 3)[:, None].repeat(99, axis=1).astype(int)
    model = mcesid.fit(
        mcesid.Logs.from_arrays(states, actions), mcesid.features.displacement(1), terminal=[]
    )
    assert model.what_if("logged", horizon=50).warnings == []
    with pytest.warns(McesidWarning, match="action 1 in state .*logged 3 times there.*more pairs"):
        model.what_if(np.tile([0.7, 0.3], (100, 1)), horizon=50)


@pytest.fixture
def system(rng):
    matrix = rng.dirichlet(np.ones(4), (4, 2))
    return mcesid.DiscreteModel.from_matrix(matrix, action_space=["keep", "fix"])


COST = np.array([[0, 9], [0, 9], [2, 11], [2, 11]])
ON_ARRIVAL = np.broadcast_to([0, 0, 0, 5], (4, 2, 4))


@pytest.mark.parametrize(
    ("text", "reward"),
    [
        ("state,action,cost\n..,fix,9\n2..,..,2", COST),
        ("cost;Action;State\n9;fix;..\n2,0;..;2..3", COST),
        ("level,keep,fix\n..1,0,9\n2,2,11\n3,2,11", COST),
        ("level,reward\n1,4", [0, 4, 0, 0]),
        ("action,reward\nfix,3", np.tile([0, 3], (4, 1))),
        ("next_state,reward\n3,5", ON_ARRIVAL),
        ("state,action,next_state,reward\n..,..,3,5", ON_ARRIVAL),
    ],
)
def test_a_reward_table_is_its_array(system, tmp_path, text, reward):
    (tmp_path / "reward.csv").write_text(text)
    (tmp_path / "rule.csv").write_text("state,action,probability\n..1,keep,1\n2..,..,0.5\n")
    from_files = system.what_if(tmp_path / "rule.csv", reward=tmp_path / "reward.csv")
    policy = [[1, 0], [1, 0], [0.5, 0.5], [0.5, 0.5]]
    assert from_files.value == pytest.approx(system.what_if(policy, reward=reward).value, rel=EXACT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state,cost\n3..1,2", "must run upward"),
        ("state,cost\n7,2", "7 is unknown"),
        ("state,cost\n1,", "empty cell in line 2"),
        ("0,5\n1,2", "header"),
        ("cost\n1", "has the columns"),
    ],
)
def test_a_bad_table_is_refused(system, tmp_path, text, message):
    (tmp_path / "reward.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        system.what_if(
            pd.DataFrame({"state": [".."], "action": "keep"}), reward=tmp_path / "reward.csv"
        )
