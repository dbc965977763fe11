"""Bounds on a difference when a cause of the action is hidden."""

import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from question_cases import LAW, PRACTICE, STEPS, WARD, always, burden, ward_model, ward_rows
from scipy.optimize import linprog

import cohorts
import mcesid
from mcesid import InputError, Logs, McesidWarning
from mcesid.cli.main import main

EXACT = 1e-8
PRIOR_EFFECT = 1e-5  # of the model's two steps, beside a million logged ones
QUESTION = {"reward": burden, "horizon": STEPS, "baseline": "logged"}
ONE_MORE = np.eye(3)[[1, 2, 2]]


def least_mean(law, worths, gamma):
    program = linprog(
        worths, A_eq=[np.ones_like(law)], b_eq=[1], bounds=np.outer(law, [1 / gamma, gamma])
    )
    return program.fun


def least_value(law, amounts, kept, overriding, gamma, steps, discount):
    """[S], by a linear program for each row at each step."""
    values = np.zeros(len(law))
    for _ in range(steps):
        worths = amounts + discount * values
        worst = [[least_mean(row, worths, gamma) for row in rows] for rows in law]
        values = (kept * (law @ worths) + overriding * np.array(worst)).sum(axis=1)
    return values


@pytest.mark.parametrize("gamma", [1, 2.5])
def test_the_pass_and_its_derivatives_agree_with_linear_programs(core, team, rng, gamma):
    states, actions, steps, discount = 4, 2, 3, 0.9
    law, amounts = rng.dirichlet(np.ones(states), (states, actions)), rng.normal(size=states)
    shares = rng.dirichlet(np.ones(2 * actions), states).reshape(states, 2, actions).swapaxes(0, 1)
    initial, rows = rng.dirichlet(np.ones(states)), states * actions

    def run(law, shares):
        firsts = np.arange(states + 1) * actions, np.arange(rows + 1) * states
        entries = np.tile(np.arange(states), rows), law.ravel(), np.tile(-amounts, (1, rows))
        question = np.zeros(rows), initial, steps, discount, -1, gamma, team
        return core.worst_case((*firsts, *entries), *shares.reshape(2, 1, rows), *question)

    values, in_law, *in_shares = run(law, shares)
    assert_allclose(values, least_value(law, amounts, *shares, gamma, steps, discount), atol=EXACT)
    change = 1e-6 * (rng.dirichlet(np.ones(states), (states, actions)) - law)
    of_shares = 1e-6 * rng.normal(size=shares.shape)
    moved = initial @ (run(law + change, shares + of_shares)[0] - values)
    expected = in_law @ change.ravel() + np.ravel(in_shares) @ of_shares.ravel()
    assert moved == pytest.approx(expected, rel=1e-3)


@pytest.fixture(scope="module")
def exact_model():
    """Of counts that are in the true proportions."""
    state, action, reached = np.nonzero(LAW)
    counts = (1e8 * PRACTICE[..., None] * LAW)[state, action, reached].round()
    rows = pd.DataFrame({"illness": state, "dose": action, "to": reached, "n": counts})
    roles = {"observation": "illness", "action": "dose", "next_observation": "to", "count": "n"}
    return mcesid.fit(Logs.from_frame(rows, **roles))


@pytest.mark.parametrize(
    ("policy", "responses"),
    [
        (2, np.broadcast_to(always(2)[:, None], (4, 3, 3))),
        (lambda dose: min(dose + 1, 2), np.broadcast_to(ONE_MORE, (4, 3, 3))),
        ({3: 0}, np.array([np.eye(3)] * 3 + [np.eye(3)[[0, 0, 0]]])),
    ],
    ids=["fixed", "one more", "in one state"],
)
def test_the_bounds_override_only_what_the_policy_changes(exact_model, policy, responses):
    forecast = exact_model.what_if(policy, otherwise="logged", initial=1, **QUESTION)
    kept = PRACTICE * responses.diagonal(0, 1, 2)
    overriding = np.einsum("sb,sba->sa", PRACTICE, responses) - kept
    levels = np.arange(4.0)
    usual = least_value(LAW, levels, PRACTICE, 0, 1, STEPS, 1)[1]
    ends = [
        sign * least_value(LAW, sign * levels, kept, overriding, 2, STEPS, 1)[1] for sign in (1, -1)
    ]
    bounds = forecast.sensitivity(2)
    assert_allclose(bounds.without_sampling_error, np.subtract(ends, usual), atol=PRIOR_EFFECT)
    assert bounds.lower < bounds.without_sampling_error[0] < bounds.lower + 0.01


@pytest.fixture(scope="module")
def model(seed):
    return ward_model(np.random.default_rng(seed), "discrete")


def test_the_bounds_grow_from_the_interval_and_hold_0_at_the_break_even(model):
    forecast = model.what_if(2, **QUESTION)
    plain, bounds = forecast.sensitivity(1), forecast.sensitivity()
    assert (plain.lower, plain.upper) == forecast.difference_interval
    assert bounds.lower < plain.lower < plain.upper < bounds.upper
    assert forecast.sensitivity(0.99 * bounds.break_even).upper < 0
    assert forecast.sensitivity(1.01 * bounds.break_even).upper > 0
    assert pickle.loads(pickle.dumps(bounds)).summary() == bounds.summary()


@pytest.mark.parametrize("policy", ["logged", lambda dose: dose], ids=["logged", "kept"])
def test_current_practice_has_no_width(model, policy):
    bounds = model.what_if(policy, **QUESTION).sensitivity(5)
    assert (bounds.lower, bounds.upper) == pytest.approx((0, 0), abs=1e-6)


def test_a_fixed_baseline_is_in_doubt_too(model):
    of_two = model.what_if(2, **QUESTION | {"baseline": 0}).sensitivity().without_sampling_error
    most, none = (model.what_if(dose, **QUESTION).sensitivity() for dose in (2, 0))
    assert of_two[0] == pytest.approx(
        most.without_sampling_error[0] - none.without_sampling_error[1]
    )


def test_a_noisy_reward_may_be_confounded_too(rng):
    """The cause alone sets the reward, and makes the odds of the action 2 or a half."""
    size = 20_000
    cause = rng.integers(2, size=size)
    rows = pd.DataFrame({"episode": range(size), "state": 0, "reward": cause, "over": True})
    rows["action"] = 1 * (rng.random(size) < (1 + cause) / 3)
    roles = {"observation": "state", "action": "action", "reward": "reward", "terminated": "over"}
    model = mcesid.fit(Logs.from_frame(rows, **roles, ending="action"))
    forecast = model.what_if(1, baseline="logged")
    assert forecast.difference_interval[0] > 0.1
    error = np.ptp(forecast.difference_interval) * 1.5
    assert forecast.sensitivity(2).without_sampling_error[0] == pytest.approx(0, abs=error)


def test_the_yardstick_is_the_gamma_of_a_known_column(exact_model):
    lifts = PRACTICE / PRACTICE.mean(axis=0)
    bounds = exact_model.what_if(2, initial=1, **QUESTION).sensitivity()
    assert bounds.yardstick["illness"] == pytest.approx((lifts.max(1) / lifts.min(1)).max(), 1e-4)


def test_memory_brings_a_warning_of_a_lasting_cause(rng):
    model = mcesid.fit(cohorts.cohort_logs(cohorts.cohort(rng, cohorts.builds_up)))
    forecast = model.what_if(1, baseline="logged")
    with pytest.warns(McesidWarning, match="may last from step to step"):
        assert forecast.sensitivity().warnings


def test_what_has_no_bounds_is_refused(rng, model):
    with pytest.raises(InputError, match="gamma must be"):
        model.what_if(2, **QUESTION).sensitivity(0.9)
    with pytest.raises(InputError, match="Give baseline"):
        model.what_if(2, reward=burden).sensitivity()
    with pytest.raises(InputError, match="no reward"):
        model.what_if(2, baseline=0).sensitivity()
    with pytest.raises(InputError, match="finite horizon"):
        model.what_if(2, **QUESTION | {"horizon": math.inf}, discount=0.5).sensitivity()
    with pytest.raises(InputError, match="fitted to logs"):
        mcesid.DiscreteModel.from_matrix(LAW).what_if(2, reward=1, baseline=0).sensitivity()
    with pytest.raises(InputError, match="need a discrete model"):
        ward_model(rng, "factored", 300).what_if(2, **QUESTION).sensitivity()


@pytest.mark.slow
def test_the_commands_give_the_bounds_and_draw_them(rng, tmp_path, capsys, model):
    ward_rows(rng).eval("cost = illness").to_csv(tmp_path / "w.csv", index=False)
    roles = " ".join(f"--{role} {column}" for role, column in WARD.items())
    flags = f"{tmp_path / 'w.csv'} {roles} --policy 2 --baseline logged --reward cost"
    assert main(f"what-if {flags} --gamma 1.5 --json".split()) == 0
    answer = json.loads(capsys.readouterr().out)
    assert answer["sensitivity"]["lower"] < answer["difference_interval"][0]
    assert main(f"report {flags} -o {tmp_path / 'page.html'}".split()) == 0
    assert "Break-even" in (tmp_path / "page.html").read_text()
    bounds = model.what_if(2, **QUESTION).sensitivity()
    lines = {line.get_label(): line for line in mcesid.plots.sensitivity(bounds).axes[0].lines}
    assert lines["break-even"].get_xdata()[0] == bounds.break_even
