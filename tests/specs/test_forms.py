"""A policy, a reward or a start means the same in every form and in any order."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from helpers import INPUTS
from mcesid import DiscreteModel, InputError, Logs, fit

EXACT = 1e-10
SPACES = {
    "integers": ([0, 1, 2, 3], [0, 1]),
    "reversed integers": ([3, 2, 1, 0], [1, 0]),
    "from one": ([1, 2, 3], [1, 2, 3]),
    "text": (["new", "worn", "worn out"], ["run", "fix", "sell"]),
    "grid": ([(x, y) for x in (0, 5) for y in (2, 4)], ["run", "fix"]),
}


@pytest.fixture(params=SPACES)
def model(request, rng):
    states, actions = SPACES[request.param]
    matrix = rng.dirichlet(np.ones(len(states)), (len(states), len(actions)))
    return DiscreteModel.from_matrix(matrix, state_space=states, action_space=actions)


def shuffled(labelled, rng):
    labelled = labelled.sample(frac=1, random_state=rng)
    return labelled.sample(frac=1, axis=1, random_state=rng) if labelled.ndim == 2 else labelled


def long_frame(model, values, name):
    """A row for each state and action, with the state in as many columns as it has."""
    rows = [(*np.atleast_1d(s).tolist(), a) for s in model.states for a in model.actions]
    titles = ["state"] if len(rows[0]) == 2 else ["state 0", "state 1"]
    return pd.DataFrame(rows, columns=[*titles, "action"]).assign(**{name: values.ravel()})


def forms_by_pair(model, values, name, rng, folder):
    wide = pd.DataFrame(values, pd.Index(model.states), model.actions)
    long = long_frame(model, values, name)
    shuffled(long, rng).to_csv(folder / "long.csv", index=False)
    return [
        wide,
        shuffled(wide, rng),
        {
            s: dict(zip(model.actions, row, strict=True))
            for s, row in zip(model.states, values, strict=True)
        },
        shuffled(long, rng),
        shuffled(long, rng).convert_dtypes(dtype_backend="pyarrow"),
        shuffled(long.set_index(list(long.columns[:-1]))[name], rng),
        folder / "long.csv",
    ]


def position(labels, given):
    """Works on arrays only."""
    columns = given if isinstance(given, tuple) else (given,)
    matches = [
        np.all([c == part for c, part in zip(columns, np.atleast_1d(label), strict=True)], axis=0)
        for label in labels
    ]
    return np.stack(matches, axis=1).argmax(axis=1)


def test_forms_of_a_random_policy(model, rng, tmp_path):
    probabilities = rng.dirichlet(np.ones(len(model.actions)), len(model.states))
    forms = forms_by_pair(model, probabilities, "probability", rng, tmp_path)
    forms += [
        lambda s: probabilities[model.states.index(s)],
        lambda s: probabilities[position(model.states, s)],
        lambda s: shuffled(pd.Series(probabilities[model.states.index(s)], model.actions), rng),
    ]
    expected = model.what_if(probabilities, horizon=3).occupancy
    for form in forms:
        assert_allclose(model.what_if(form, horizon=3).occupancy, expected, atol=EXACT)


def test_forms_of_a_rule(model, rng):
    chosen = rng.choice(model.actions, len(model.states))
    rule = shuffled(pd.Series(chosen, pd.Index(model.states)), rng)
    forms = (
        rule,
        rule.to_dict(),
        rule.to_frame("action"),
        rule.to_dict().get,
        lambda s: chosen[position(model.states, s)],
    )
    expected = model.what_if(chosen, horizon=3).occupancy
    for form in forms:
        assert_allclose(model.what_if(form, horizon=3).occupancy, expected, atol=EXACT)


def test_forms_of_a_reward(model, rng, tmp_path):
    amounts = rng.normal(size=(len(model.states), len(model.actions)))
    forms = forms_by_pair(model, amounts, "cost", rng, tmp_path)
    forms += [
        lambda s, a: amounts[model.states.index(s), model.actions.index(a)],
        lambda s, a=0: amounts[position(model.states, s), position(model.actions, a)],
        lambda s, a, n: amounts[model.states.index(s), model.actions.index(a)],
        lambda s, a, table=amounts: table[model.states.index(s), model.actions.index(a)],
    ]
    ask = partial(model.what_if, np.full(amounts.shape, 1 / len(model.actions)), horizon=3)
    assert_allclose(
        [ask(reward=form).value for form in forms], ask(reward=amounts).value, atol=EXACT
    )


def test_forms_of_a_reward_of_the_state_and_of_a_start(model, rng):
    values = rng.dirichlet(np.ones(len(model.states)))
    ask = partial(model.what_if, model.actions[0], horizon=3)
    series = shuffled(pd.Series(values, pd.Index(model.states)), rng)
    expected = ask(reward=values, initial=values).value
    for form in (series, series.to_dict(), series.to_frame("amount")):
        assert ask(reward=form, initial=form).value == pytest.approx(expected, abs=EXACT)


def test_a_frame_with_no_labels_goes_by_position(model, rng):
    values = rng.normal(size=len(model.states))
    by_label = values[model.states] if model.states[-1] == 0 else values
    from_series, from_array = (
        model.what_if(model.actions[0], reward=reward).value
        for reward in (pd.Series(values), by_label)
    )
    assert from_series == pytest.approx(from_array, abs=EXACT)


def test_a_labelled_matrix(model, rng):
    matrix = model.transition_matrix()
    if isinstance(model.states[0], tuple):
        rows = pd.MultiIndex.from_tuples([(*s, a) for s in model.states for a in model.actions])
    else:
        rows = pd.MultiIndex.from_product([model.states, model.actions])
    frame = shuffled(pd.DataFrame(matrix.reshape(len(rows), -1), rows, pd.Index(model.states)), rng)
    found = DiscreteModel.from_matrix(frame, state_space=model.states, action_space=model.actions)
    assert_allclose(found.transition_matrix(), matrix, atol=EXACT)


@pytest.mark.parametrize("index", [0, None])
def test_a_matrix_from_a_file_has_a_periodic_and_reducible_long_run(index):
    frame = pd.read_csv(INPUTS / "matrix.csv", index_col=index)
    model = DiscreteModel.from_matrix(
        frame[[*frame.columns[:1], *frame.columns[:0:-1]]], initial="new"
    )
    assert model.states == ["new", "ping", "pong", "gone"]
    assert_allclose(model.stationary(), [0, 0.35, 0.35, 0.3], atol=EXACT)
    assert re.search(r"'new' +0.000 +0.700 +0.000 +0.300", model.summary())


def test_the_long_run_is_the_limit_of_the_forecast(model, rng):
    policy = rng.dirichlet(np.ones(len(model.actions)), len(model.states))
    assert_allclose(
        model.stationary(policy), model.what_if(policy, horizon=2000).occupancy[-1], atol=EXACT
    )


def test_otherwise_covers_what_is_left_out(model, rng):
    rest = rng.dirichlet(np.ones(len(model.actions)), len(model.states))
    (state, action) = (model.states[1], model.actions[1])
    whole = rest.copy()
    whole[1] = np.eye(len(model.actions))[1]
    table = long_frame(model, whole, "probability").iloc[[len(model.actions) + 1]]
    for form in ({state: action}, lambda s: action if s == state else None, table):
        found = model.what_if(form, otherwise=rest, horizon=3).occupancy
        assert_allclose(found, model.what_if(whole, horizon=3).occupancy, atol=EXACT)
        with pytest.raises(InputError, match="otherwise="):
            model.what_if(form)


@pytest.fixture
def machine(rng):
    rows = pd.DataFrame({"unit": np.arange(600) // 3, "wear": rng.integers(2, size=600)})
    rows["work"] = rng.choice(["run", "fix"], 600)
    return fit(Logs.from_frame(rows, episode="unit", observation="wear", action="work"))


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch])
def test_current_practice_is_never_a_path(machine, make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = machine.what_if("logged", reward=[0, 1]).value
    make(tmp_path / "logged")
    assert machine.what_if("logged", reward=[0, 1]).value == expected


def test_an_action_that_is_also_a_folder_is_refused_with_a_remedy(machine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = machine.what_if("fix", reward=[0, 1]).value
    (tmp_path / "fix").mkdir()
    with pytest.raises(InputError, match=r"both an action and a folder.*'work=fix'"):
        machine.what_if("fix", reward=[0, 1])
    assert machine.what_if("work=fix", reward=[0, 1]).value == expected
