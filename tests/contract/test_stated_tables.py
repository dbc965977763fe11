"""What a user states is taken as it was meant, or refused, in every family."""

import copy
import os

import numpy as np
import pandas as pd
import pytest

import linear
import mcesid
from everyday import TOP_SCALE, assert_covers, cost_of_never_cleaning, pump_logs, pumps
from mcesid import InputError, McesidWarning

WEEKS = 6
SAME = 1e-9


@pytest.fixture(scope="module")
def table(seed):
    return pumps(np.random.default_rng(seed))


@pytest.fixture(scope="module", params=["discrete", "factored"])
def model(request, table):
    return mcesid.fit(pump_logs(table), family=request.param)


@pytest.fixture(scope="module")
def discrete(table):
    return mcesid.fit(pump_logs(table))


def value(model, reward, policy="run"):
    return model.what_if(policy, horizon=WEEKS, reward=reward).value


@pytest.mark.parametrize("form", ["frame", "mapping", "ranges"])
def test_a_reward_that_stops_short_is_refused(model, form):
    costs = {
        "frame": pd.DataFrame({"scale": range(6), "cost": 5 * np.arange(6)}),
        "mapping": {scale: 5 * scale for scale in range(6)},
        "ranges": pd.DataFrame({"scale": ["0..2", "3..5"], "cost": [1, 9]}),
    }
    with pytest.raises(InputError, match=r"most levels of 'scale', but not 6"):
        value(model, costs[form])


def test_a_goal_pays_nothing_elsewhere(model):
    assert value(model, {2: 1}) == pytest.approx(value(model, lambda scale: 1.0 * (scale == 2)))


def test_a_whole_reward_table_gives_the_truth(model):
    costs = pd.DataFrame({"scale": range(TOP_SCALE + 1), "cost": 5 * np.arange(TOP_SCALE + 1)})
    forecast = model.what_if("run", horizon=WEEKS, reward=costs)
    assert_covers(forecast, cost_of_never_cleaning(WEEKS), widest=6)


@pytest.mark.parametrize(
    "costs",
    [
        pd.DataFrame({"work": ["run", "clean", "clean"], "cost": [0, 40, 40]}),
        pd.DataFrame({"scale": ["3..", "3.."], "cost": [4, 4]}),
        pd.Series([1, 1], index=[3, 3]),
        {3: 1, "3": 1},
    ],
    ids=["label", "range", "series", "spellings"],
)
def test_a_key_given_twice_is_refused(model, costs):
    with pytest.raises(InputError, match=r"again"):
        value(model, costs)


def test_ranges_that_overlap_add_up(model):
    costs = pd.DataFrame({"scale": ["1..", "2.."], "cost": [1, 10]})
    expected = value(model, lambda scale: 1.0 * (scale >= 1) + 10 * (scale >= 2))
    assert value(model, costs) == pytest.approx(expected, abs=SAME)


def test_an_action_in_another_case_is_matched(model):
    rules = pd.DataFrame({"scale": ["..2", "3.."], "work": ["Run", "CLEAN"]})
    expected = value(model, None, lambda scale: "clean" if scale >= 3 else "run")
    assert value(model, None, rules) == pytest.approx(expected, abs=SAME)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs pipes")
def test_a_table_may_come_through_a_pipe(model):
    reader, writer = os.pipe()
    os.write(writer, b"scale,work\n..,run\n")
    os.close(writer)
    assert value(model, None, f"/dev/fd/{reader}") == pytest.approx(value(model, None), abs=SAME)
    os.close(reader)


@pytest.mark.parametrize("column", ["observation", "covariate"])
def test_ranges_that_cover_the_logs_cover_a_forecast(table, rng, column):
    table = table.assign(heat=rng.normal(7, 2, len(table)).round(1))
    keywords = {"observation": ["scale", "heat"]}
    if column == "covariate":
        table["heat"] = table.groupby("pump").heat.transform("first").mask(table.pump < 30)
        keywords = {"covariates": "heat"}
    model = mcesid.fit(pump_logs(table, **keywords))
    heats = ["..6.9", "7.."] if column == "observation" else [".."]
    assert value(model, pd.DataFrame({"heat": heats, "cost": 1})) == pytest.approx(WEEKS)


def test_a_cost_is_never_maximised_unasked(model, discrete):
    asks = [
        lambda: model.to_gymnasium(),
        lambda: discrete.plan(),
        lambda: discrete.to_quantecon(discount=0.9),
        lambda: discrete.plan(reward=pd.DataFrame({"work": ["clean"], "price": [4]})),
    ]
    for ask in asks:
        with pytest.raises(InputError, match=r"minimise=True \(--minimise\)"):
            ask()


def test_an_export_of_a_cost_pays_its_negative(model):
    environment = model.to_gymnasium(reward=lambda work: 3.0, minimise=True)
    for exported in (environment, copy.deepcopy(environment)):
        exported.reset(seed=0)
        assert exported.step(0)[1] == -3


def test_an_export_bars_an_action_that_was_never_logged(table):
    model = mcesid.fit(pump_logs(table, action_space=["run", "scrap", "clean"]))
    gains = {"scrap": 100}
    assert 1 not in model.to_quantecon(reward=gains, discount=0.9).solve().sigma
    environment = model.to_gymnasium(reward=gains)
    assert environment.reset(seed=0)[1]["action_mask"].tolist() == [1, 0, 1]


def test_the_summary_shows_the_discount_and_the_horizon(model):
    forecast = model.what_if("run", horizon=WEEKS, reward={1: 1}, discount=0.03)
    summary = " ".join(forecast.summary().split())
    assert "Horizon 6" in summary
    assert "Discount each step counts 0.03 times" in summary


def test_a_covariate_cannot_be_given_nan(table):
    model = mcesid.fit(pump_logs(table.assign(age=table.pump % 7), covariates="age"))
    with pytest.raises(InputError, match=r"no value for 'age'"):
        model.what_if("run", given={"age": np.nan})


def test_every_answer_on_unlogged_pairs_warns(table):
    model = mcesid.fit(pump_logs(table, action_space=["run", "clean", "scrap"]))
    for ask in (
        lambda: model.predict(2, "scrap"),
        lambda: model.simulate("scrap"),
        lambda: model.stationary("scrap"),
    ):
        with pytest.warns(McesidWarning, match=r"thin evidence"):
            ask()


def test_a_factored_model_of_three_transitions_warns():
    rows = {"x": [0, 1, 2, 1], "u": [0, 1, 0, 1], "reward": [1, 2, 3, 4]}
    logs = mcesid.Logs.from_frame(rows, observation="x", action="u", reward="reward")
    with pytest.warns(McesidWarning, match=r"only \d transitions"):
        mcesid.factored.fit(logs).what_if(0)


def test_predict_gives_a_row_for_each_state(discrete):
    expected = [discrete.predict(1, "run"), discrete.predict(3, "clean")]
    rows = pd.DataFrame({"scale": [1, 3], "work": ["run", "clean"]})
    np.testing.assert_array_equal(discrete.predict(rows), expected)
    np.testing.assert_array_equal(discrete.predict([1, 3], ["run", "clean"]), expected)


def test_a_gaussian_history_means_the_same_to_predict_and_to_a_forecast(rng):
    rig = linear.rig(rng)
    model = mcesid.fit(linear.rig_logs(rig), lags=3)
    past = rig[["x", "y"]].to_numpy()[-6:], rig[["u", "v", "d"]].to_numpy()[-6:]
    forecast = model.what_if(past[1][-1:, :2], initial=past, disturbance=past[1][-1, 2])
    np.testing.assert_allclose(forecast.mean[1], model.predict(*past), atol=SAME)


def test_gaussian_inputs_go_by_name(rng, tmp_path):
    model = mcesid.fit(linear.rig_logs(linear.rig(rng)))
    (tmp_path / "inputs.csv").write_text("u,valve\n1,2\n1,2\n")
    with pytest.raises(InputError, match=r"'u', 'v'"):
        model.what_if(tmp_path / "inputs.csv")


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_logged_rewards_that_cannot_be_squared_are_refused(rng, scale):
    rows = {"o": rng.integers(3, size=99), "paid": scale * rng.normal(size=99)}
    with pytest.raises(InputError, match=r"'paid'.*hange its units"):
        mcesid.Logs.from_frame(rows, observation="o", reward="paid")


@pytest.mark.parametrize("family", ["discrete", "factored"])
@pytest.mark.parametrize(
    "reward", [-1e300, [0, 1, -1e300], {2: -1e300}, lambda o: -1e300 * (o == 2)]
)
def test_stated_rewards_that_cannot_be_squared_are_refused(rng, family, reward):
    logs = mcesid.Logs.from_frame({"o": rng.integers(3, size=99)}, observation="o")
    with pytest.raises(InputError, match=r"1e\+140"):
        mcesid.fit(logs, family=family).what_if("logged", horizon=3, reward=reward)


def test_readings_too_small_to_square_are_refused(rng):
    with pytest.raises(InputError, match=r"Change its units"):
        mcesid.gaussian.fit(linear.single(1e-200 * rng.normal(size=99), rng.normal(size=99)))
