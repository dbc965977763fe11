"""Episodes that an action ends, from the fit to every use of the model."""

import json

import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose

import mcesid
from helpers import STANDARD_ERRORS, facts, written
from mcesid import Logs
from mcesid.cli.main import main

EXACT = 1e-9
STEPS = 6
# [state, action, outcome], and the next state given that the episode goes on.
HAZARD = np.array(
    [[[0.06, 0.03], [0.02, 0.05]], [[0.20, 0.04], [0.08, 0.06]], [[0.35, 0.02], [0.15, 0.1]]]
)
MOVES = np.array(
    [
        [[0.6, 0.3, 0.1], [0.8, 0.15, 0.05]],
        [[0.2, 0.5, 0.3], [0.5, 0.4, 0.1]],
        [[0.1, 0.2, 0.7], [0.2, 0.4, 0.4]],
    ]
)
COLUMNS = {"episode": "id", "step": "t", "observation": "L", "action": "A", "reward": "Y"}
COLUMNS |= {"outcome": "event", "ending": "action"}


def cohort(rng, people):
    """A person-period table in which the ill are treated more, and most people are lost early."""
    parts = []
    alive = np.arange(people)
    state = rng.integers(3, size=people)
    for step in range(STEPS):
        action = (rng.random(len(alive)) < 0.25 + 0.25 * state).astype(int)
        event = (rng.random((len(alive), 1)) > HAZARD[state, action].cumsum(axis=1)).sum(axis=1)
        names = np.array(["died", "left", None])[event]
        parts.append(
            pd.DataFrame(
                {
                    "id": alive,
                    "t": step,
                    "L": state,
                    "A": action,
                    "Y": 1 * (event == 0),
                    "event": names,
                }
            )
        )
        state = (rng.random((len(alive), 1)) > MOVES[state, action].cumsum(axis=1)[:, :2]).sum(
            axis=1
        )
        stays = (event == 2) & (rng.random(len(alive)) < 0.5)
        alive = alive[stays]
        state = state[stays]
    return pd.concat(parts).sort_values(["id", "t"])


def true_endings(action):
    present = np.full(3, 1 / 3)
    endings = np.zeros(2)
    for _ in range(STEPS):
        endings += present @ HAZARD[:, action]
        present = present * (1 - HAZARD[:, action].sum(axis=1)) @ MOVES[:, action]
    return endings


@pytest.fixture
def rows(rng):
    return cohort(rng, 1500)


@pytest.fixture
def logs(rows):
    return Logs.from_frame(rows, **COLUMNS)


@pytest.fixture
def model(logs):
    return mcesid.fit(logs, penalty=1.0, lookahead=0)


@pytest.mark.slow
def test_the_risk_is_unbiased_when_most_episodes_are_cut_off(rng):
    risks = []
    for _ in range(16):
        rows = cohort(rng, 4000)
        assert rows.groupby("id").event.last().isna().mean() > 0.6
        model = mcesid.fit(Logs.from_frame(rows, **COLUMNS), penalty=1.0, lookahead=0)
        risks.append([model.what_if(action, horizon=STEPS).value for action in (0, 1)])
    errors = np.mean(risks, axis=0) - [true_endings(action)[0] for action in (0, 1)]
    assert (np.abs(errors) < STANDARD_ERRORS * np.std(risks, axis=0, ddof=1) / 4).all()


def test_shapes_are_kept_and_the_endings_add_up(model):
    forecast = model.what_if(1, horizon=STEPS)
    assert (model.states, model.transition_matrix().shape) == ([0, 1, 2], (3, 2, 3))
    assert forecast.endings.index.tolist() == ["died", "left"]
    assert forecast.endings.sum() + forecast.unfinished == pytest.approx(1, abs=EXACT)
    assert forecast.endings["died"] == pytest.approx(forecast.model_value, abs=1e-6)
    assert_allclose(forecast.occupancy.sum(axis=1), 1, atol=EXACT)
    by_outcome = model.what_if(1, horizon=STEPS, reward={"left": 2})
    assert by_outcome.model_value == pytest.approx(2 * forecast.endings["left"], abs=EXACT)
    assert_allclose(model.stationary(1), model.what_if(1, horizon=500).occupancy[-1], atol=EXACT)


def test_a_step_that_ends_is_paid_in_every_form(model, rng):
    costs = rng.normal(size=(3, 2))
    forms = costs, np.repeat(costs[..., None], 3, axis=2), lambda s, a, n: costs[s, a] + 0 * n
    values = [model.what_if(0, horizon=1, reward=form).value for form in forms]
    assert_allclose(values, model.initial @ costs[:, 0], atol=EXACT)


def test_the_loss_counts_endings_and_survived_steps(model, rows, logs):
    ends = np.array(
        [[model.what_if(a, horizon=1, initial=s).endings for a in (0, 1)] for s in range(3)]
    )
    classes = np.concatenate([ends, 1 - ends.sum(axis=2, keepdims=True)], axis=2)
    bits = -np.log2(
        classes[rows.L, rows.A, rows.event.map({"died": 0, "left": 1}).fillna(2).astype(int)]
    ).sum()
    moves = rows.assign(n=rows.groupby("id").L.shift(-1)).dropna(subset="n")
    bits -= np.log2(model.transition_matrix()[moves.L, moves.A, moves.n.astype(int)]).sum()
    assert logs.n_transitions == len(moves) + rows.event.count()
    assert model.log_loss(logs) == pytest.approx(bits / logs.n_transitions, abs=EXACT)
    assert model.report.log_loss == pytest.approx(model.log_loss(logs), abs=EXACT)
    held_out = mcesid.cross_validate(logs, folds=2, penalty=1.0, lookahead=0)
    assert (
        abs(held_out.log_loss - model.log_loss(logs)) < STANDARD_ERRORS * held_out.standard_error
    ).all()


def test_simulation_and_exports_follow_the_forecast(model):
    forecast = model.what_if(1, horizon=STEPS)
    episodes = 20_000
    outcomes = model.simulate(1, horizon=STEPS, episodes=episodes).to_frame().outcome.value_counts()
    assert_allclose(
        outcomes[forecast.endings.index] / episodes,
        forecast.endings,
        atol=STANDARD_ERRORS * 0.5 / episodes**0.5,
    )
    solved = model.to_quantecon(discount=0.9, minimise=False).solve()
    planned = model.what_if(solved.sigma[:3], discount=0.9, horizon=300)
    assert model.initial @ solved.v[:3] == pytest.approx(planned.model_value, abs=EXACT)
    env = model.to_gymnasium(horizon=STEPS, minimise=False)
    deaths = np.zeros(800)
    check_env(env)
    for episode in range(len(deaths)):
        env.reset(seed=episode)
        while not any((step := env.step(1))[2:4]):
            pass
        deaths[episode] = step[4].get("outcome") == "died"
        assert step[1] == pytest.approx(deaths[episode], abs=1e-6)
    assert deaths.mean() == pytest.approx(
        forecast.model_value, abs=STANDARD_ERRORS * 0.5 / len(deaths) ** 0.5
    )


def test_a_program_keeps_the_endings(logs, model):
    blocks = mcesid.features.indicators(lambda o, a, n: (o, a, n))
    solved = mcesid.MaxEntProblem.from_logs(logs, blocks, horizon=1).solve()
    forecast = solved.what_if("logged", horizon=1)
    expected = model.what_if("logged", horizon=1)
    assert forecast.value == pytest.approx(expected.value, abs=0.02)
    assert_allclose(forecast.occupancy[1], expected.occupancy[1], atol=0.05)


@pytest.mark.slow
def test_the_bootstrap_refits_the_endings(model, logs, rows):
    forecast = model.what_if(0, horizon=1, initial=2, logs=logs, bootstrap=100)
    seen = rows.Y[(rows.L == 2) & (rows.A == 0)]
    assert np.ptp(forecast.interval) == pytest.approx(2 * 1.96 * seen.sem(), rel=0.5)


def test_by_parts_saved_and_from_the_command_line(rows, logs, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert facts(mcesid.reduce_logs(written(rows, tmp_path, 5), **COLUMNS)) == facts(logs)
    rows.to_csv("cohort.csv", index=False)
    commands = [
        "fit cohort.csv --episode id --step t --observation L --action A --reward Y --terminated "
        "Y --penalty 1 -o m",
        "simulate m --horizon 3 -o simulated.csv",
        "score m simulated.csv",
        f"what-if m --policy 1 --horizon {STEPS} --json",
    ]
    assert [main(command.split()) for command in commands] == [0] * 4
    answer = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert answer["endings"] == [
        {"outcome": "ended", "probability": pytest.approx(answer["model_value"], abs=1e-6)}
    ]


def test_episodes_of_one_step(rng):
    arm = rng.integers(2, size=2000)
    frame = {"s": np.zeros(2000, int), "a": arm, "r": 1.0 * arm, "done": np.ones(2000, bool)}
    columns = {"observation": "s", "action": "a", "reward": "r", "terminated": "done"}
    model = mcesid.fit(Logs.from_frame(frame, ending="action", **columns))
    assert model.what_if(1).value == pytest.approx(1, abs=1e-3)


def test_outcomes_of_last_observations(rng):
    how = rng.choice(["won", "lost"], 400, p=[0.8, 0.2])
    frame = {
        "e": np.arange(800) // 2,
        "s": ["on", "off"] * 400,
        "how": np.c_[[None] * 400, how].ravel(),
    }
    model = mcesid.fit(
        Logs.from_frame(frame, episode="e", observation="s", outcome="how"), penalty=0.01
    )
    assert model.what_if(horizon=9).endings["won"] == pytest.approx(np.mean(how == "won"), abs=1e-6)
    assert set(model.simulate().to_frame().outcome.dropna()) == {"won", "lost"}


@pytest.mark.parametrize(
    "terminal", [{"status": "dead"}, lambda s: s[1] == "dead", [(0, "dead"), (1, "dead")]]
)
def test_terminal_states_of_a_grid(terminal):
    frame = {
        "e": [0, 0, 1, 1, 1],
        "age": [0, 0, 0, 1, 1],
        "status": ["well", "dead", "well", "well", "dead"],
    }
    logs = Logs.from_frame(frame, episode="e", observation=["age", "status"])
    assert mcesid.fit(logs, terminal=terminal, penalty=1.0).terminal == [(0, "dead"), (1, "dead")]
