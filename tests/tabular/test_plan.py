"""Plans, what they are said to be worth, and their tables."""

import json
import pickle
import re
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dense_decisions as dense
import mcesid
from helpers import counts_of, random_system, seed_from, without_logs
from mcesid import DiscreteModel, InputError, Logs, McesidWarning
from mcesid.cli.main import main
from reference import random_policy

EXACT = 1e-9
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(thin evidence|not established|not judged|repeat the ending)"
)


@pytest.fixture
def system(rng):
    return random_system(rng, 6, 3, terminal=[5])


@pytest.fixture
def logs(rng, system):
    return system.simulate(np.full((6, 3), 1 / 3), horizon=8, episodes=200, seed=seed_from(rng))


@pytest.fixture
def model(logs):
    return mcesid.fit(logs, penalty=1.0, lookahead=0)


@pytest.mark.parametrize("layout", ["structured", "dense", "sparse"])
@pytest.mark.parametrize("threads", [1, 3])
def test_the_backup_matches_dense_algebra(rng, logs, layout, threads):
    counts = counts_of(logs)
    options = {}
    if layout != "structured":
        options["features"] = rng.normal(size=(6, 3, 6, 3))
    if layout == "sparse":
        options["support"] = (counts > 0) | np.eye(6, dtype=bool)[:, None]
    model = mcesid.fit(logs, penalty=1.0, lookahead=1, **options)
    paid = rng.normal(size=(6, 3)) / 5
    on_arrival = rng.normal(size=6)
    matrix = model.transition_matrix()
    matrix[5] = 0
    expected = dense.cautious_choices(matrix, counts, paid, on_arrival, 7, 0.9)
    for sign in (1, -1):
        plan = model.plan(
            logs, sign * (paid[..., None] + on_arrival), 7, 0.9, sign < 0, threads=threads
        )
        assert (plan.policy.argmax(axis=2)[:, :5] == expected).all()


@pytest.mark.parametrize("shape", [(6,), (6, 3), (6, 3, 6)], ids=str)
@pytest.mark.parametrize("ending", [None, "state", "action"])
def test_no_caution_is_dynamic_programming(rng, model, shape, ending):
    if ending is not None:
        frame = {
            "s": rng.integers(6, size=900),
            "a": rng.integers(3, size=900),
            "done": rng.random(900) < 0.2,
        }
        logs = Logs.from_frame(frame, observation="s", action="a", terminated="done", ending=ending)
        model = mcesid.fit(logs, penalty=1.0, lookahead=0)
    model = without_logs(model)
    reward = rng.normal(size=shape)
    plan = model.plan(reward=reward, horizon=300, discount=0.9, caution=0)
    solved = model.to_quantecon(reward=reward, discount=0.9).solve()
    live = 6 - len(model.terminal)
    assert plan.value == pytest.approx(model._data.start(None) @ solved.v[:6], abs=EXACT)
    assert_allclose(
        model.what_if(plan.table, reward=reward, discount=0.9, horizon=300).value,
        plan.value,
        atol=EXACT,
    )
    assert len(plan.table) == live


def test_a_known_system_and_a_program_need_no_logs(rng, system, logs):
    reward = rng.normal(size=(6, 3))
    features = rng.normal(size=(6, 3, 6, 2))
    with warnings.catch_warnings(action="ignore"):
        program = mcesid.MaxEntProblem.from_logs(logs, features, horizon=3).solve()
    for model in (system, program):
        plan = model.plan(reward=reward, horizon=3)
        ask = partial(model.what_if, reward=reward, horizon=3)
        assert (plan.lower_bound, plan.warnings) == (None, [])
        assert plan.value == pytest.approx(ask(plan.policy).value, abs=EXACT)
        assert plan.value - plan.table_loss == pytest.approx(ask(plan.table).value, abs=EXACT)
        assert all(
            plan.value >= ask(np.eye(3)[rng.integers(3, size=(3, 6))]).value - EXACT
            for _ in range(20)
        )


def test_a_fitted_model_with_no_logs_or_counts_cannot_plan(model):
    with pytest.raises(InputError, match="needs the logs"):
        without_logs(model).plan(reward=np.arange(6))


@pytest.mark.slow
def test_the_lower_bound_holds_where_nothing_can_be_gained(rng):
    """Every action does the same, so any gain that a plan finds in its own logs is noise."""
    reward = rng.normal(size=8)
    gains = []
    system = DiscreteModel.from_matrix(np.repeat(random_policy(rng, 8, 1, 8), 4, axis=1))
    for _ in range(100):
        logs = system.simulate(np.full((8, 4), 0.25), horizon=10, episodes=60, seed=seed_from(rng))
        plan = mcesid.fit(logs, penalty=1.0, lookahead=0).plan(logs, reward, 10)
        gains.append(plan.lower_bound)
        assert ("not established" in "".join(plan.warnings)) == (plan.lower_bound <= 0)
    assert np.count_nonzero(np.array(gains) > 0) <= 10


def test_a_plan_of_lambdas_can_be_pickled(model):
    plan = model.plan(reward=lambda state: state, allowed=lambda state, action: action < 2)
    assert pickle.loads(pickle.dumps(plan)).summary() == plan.summary()


def test_a_clear_saving_is_established(rng, model, logs):
    plan = model.plan(logs, np.tile([3.0, 0.0, 3.0], (6, 1)), 5, minimise=True)
    assert (plan.table.action == 1).all()
    assert 0 < plan.lower_bound < -plan.difference
    assert "saving, which is established" in plan.summary()


def test_a_plan_is_not_judged_on_its_own_logs(rng, model, logs, system):
    reward = rng.normal(size=6)
    plan = model.plan(logs, reward, 5)
    others = system.simulate(np.full((6, 3), 1 / 3), horizon=8, episodes=200)
    for form in (plan.policy, plan.table):
        with pytest.warns(McesidWarning, match="planned on these logs"):
            model.what_if(form, horizon=5, reward=reward, logs=logs)
    assert "planned" not in "".join(
        model.what_if(plan.policy, horizon=5, reward=reward, logs=others).warnings
    )


def test_only_allowed_and_logged_actions_are_chosen(rng):
    logs = Logs.from_arrays(
        rng.integers(3, size=(50, 9)), rng.integers(2, size=(50, 8)), action_space=3
    )
    plan = partial(mcesid.fit(logs, penalty=1.0).plan, logs, np.tile([0, 5, 50], (3, 1)), 4)
    assert plan().table.action.tolist() == [1, 1, 1]
    forms = [
        np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]]),
        lambda s, a: not (s == 1 and a == 1),
        {1: [0, 2]},
        pd.DataFrame({"state": [1], "action": [0]}),
        pd.DataFrame({"state": [1], "action": [1], "allowed": [0]}),
    ]
    assert [plan(allowed=form).table.action.tolist() for form in forms] == [[1, 0, 1]] * len(forms)
    with pytest.raises(InputError, match="leaves state 1 no action"):
        plan(allowed={1: 2})


@pytest.mark.slow
def test_the_commands_on_bins_and_text_that_looks_like_a_formula(
    rng, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(
        {
            "e": np.arange(900) // 10,
            "x": rng.random(900),
            "k": rng.choice(["<b>", "u"], 900),
            "do": rng.choice(["=1+1", "wait"], 900),
        }
    )
    frame.assign(r=frame.x + (frame.do == "=1+1")).to_csv("logs.csv", index=False)
    commands = [
        "fit logs.csv --episode e --observation x k --action do --reward r --bins x=3 --penalty "
        "1 -o m",
        "plan m --logs logs.csv --horizon 5 --maximise -o rule.csv",
        "diagnose m logs.csv",
        "report m --logs logs.csv --horizon 5 --policy wait --baseline logged --plan --maximise "
        "-o page.html",
        "what-if m --policy rule.csv --horizon 5 --logs logs.csv --json",
    ]
    assert [main(command.split()) for command in commands] == [0] * 5
    assert (
        "planned on these logs"
        in json.loads(capsys.readouterr().out.splitlines()[-1])["warnings"][0]
    )
    assert not re.search(r"(?m)(^|,)=", Path("rule.csv").read_text())
    page = Path("page.html").read_text()
    assert re.search(
        r'class="answer">Under this policy the expected total is .* less than under current', page
    )
    assert all(part in page for part in ("always wait", "Is the state enough?", "<h2>Plan for"))
    assert "<b>" not in page
