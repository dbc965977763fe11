"""Simulated forecasts, against exact ones and against the truth."""

import numpy as np
import pandas as pd
import pytest
from small_panels import echoes, logs_of, machines, patients, true_wear, wear_of

import mcesid
from helpers import STANDARD_ERRORS, seed_from, without_logs
from mcesid import InputError, McesidWarning, factored

ROUNDING = 1e-9
BETWEEN_KNOTS = 1.0  # standard errors of confounding, left by a threshold that falls between two
GIVEN = {"load": 0.5, "age": 30, "site": "north"}
FEW = {"horizon": 4, "episodes": 400, "reward": wear_of}


@pytest.fixture
def logs(rng):
    return logs_of(machines(rng))


@pytest.fixture
def model(logs):
    limits = {name: ["wear", "mode", "work", "load", "site"] for name in ("wear", "mode", "work")}
    return factored.fit(logs, history=0, parents=limits)


def error_of(interval):
    return (interval[1] - interval[0]) / (2 * 1.96)


def assert_close_probabilities(found, exact, episodes):
    assert (
        np.abs(np.asarray(found) - np.asarray(exact)).max() < STANDARD_ERRORS * 0.5 / episodes**0.5
    )


def test_forecasts_agree_with_exact_ones_at_any_thread_count(model, rng):
    def reward(row):
        return row["next_wear"] + (row["mode"] == "noisy") + 2 * (row["work"] == "service")

    question = {"horizon": 8, "baseline": "logged", "discount": 0.9}
    exact = model.to_discrete(GIVEN).what_if(
        lambda state: "service" if state[0] >= 2 else "run",
        reward=lambda state, action, after: (
            after[0] + (state[1] == "noisy") + 2 * (action == "service")
        ),
        **question,
    )
    question |= {"reward": reward, "given": GIVEN, "seed": seed_from(rng)}
    serial, threaded = (
        without_logs(model).what_if(
            lambda row: np.where(row["wear"] >= 2, "service", "run"), threads=threads, **question
        )
        for threads in (1, 3)
    )
    assert (serial.value, serial.difference) == (threaded.value, threaded.difference)
    assert abs(serial.value - exact.value) < STANDARD_ERRORS * serial.monte_carlo_error
    assert (
        abs(serial.difference - exact.difference)
        < STANDARD_ERRORS * serial.difference_monte_carlo_error
    )
    for column in ("wear", "mode"):
        assert list(serial.marginal(column)) == list(exact.marginal(column))
        assert_close_probabilities(serial.marginal(column), exact.marginal(column), serial.episodes)


@pytest.mark.slow
def test_the_monte_carlo_error_is_the_scatter_between_seeds(model):
    forecasts = [model.what_if("run", baseline="service", seed=seed, **FEW) for seed in range(150)]
    for name, error in (
        ("value", "monte_carlo_error"),
        ("difference", "difference_monte_carlo_error"),
    ):
        scatter = np.std([getattr(forecast, name) for forecast in forecasts], ddof=1)
        stated = np.mean([getattr(forecast, error) for forecast in forecasts])
        # The part that is due to the choice of starts is a bound, and may be 1.5 times too large.
        assert (
            1 / 1.5 - STANDARD_ERRORS / 300**0.5 < scatter / stated < 1 + STANDARD_ERRORS / 300**0.5
        )


@pytest.mark.parametrize("ending", ["action", "state"])
def test_endings_and_learnt_rewards_agree_with_exact_ones_and_with_the_logs(rng, ending):
    logs = patients(rng, ending)
    limits = {"ending": ["stage"]} if ending == "action" else {"ending": []}
    model = factored.fit(logs, history=0, parents=limits)
    found = model.what_if("logged", horizon=6, logs=logs, seed=seed_from(rng))
    exact = model.to_discrete().what_if("logged", horizon=6)
    totals = logs.to_frame().groupby("episode").reward.sum()
    simulation_error = totals.std() / found.episodes**0.5
    assert abs(found.model_value - exact.value) < STANDARD_ERRORS * simulation_error
    assert_close_probabilities(found.endings, exact.endings[found.endings.index], found.episodes)
    assert_close_probabilities(found.marginal(), exact.marginal(), found.episodes)
    assert found.endings.sum() + found.unfinished == pytest.approx(1, abs=ROUNDING)
    assert found.value == pytest.approx(totals.mean(), abs=ROUNDING)
    assert error_of(found.interval) == pytest.approx(totals.sem(), rel=0.2)
    by_outcome = [
        model.what_if(1, horizon=6, episodes=500, reward=reward)
        for reward in ({"died": 1}, lambda row: row["outcome"] == "died")
    ]
    for forecast in by_outcome:
        assert forecast.model_value == pytest.approx(forecast.endings["died"])
    sampled = model.simulate("logged", horizon=6, episodes=3000, seed=seed_from(rng))
    deaths = (sampled.to_frame().outcome == "died").sum() / 3000
    assert_close_probabilities(deaths, exact.endings["died"], 3000)
    assert model.log_loss(sampled) == pytest.approx(model.log_loss(logs), abs=0.1)


def test_no_episode_goes_on_from_a_level_at_which_all_ended(rng):
    paths = [["well"] * length + ["dead"] for length in rng.geometric(0.3, 60)]
    model = factored.fit(mcesid.Logs.from_arrays(paths, terminated=[True] * 60), history=0)
    forecast = model.what_if(horizon=5, reward={"dead": 1})
    assert forecast.model_value == pytest.approx(forecast.marginal().dead.iloc[-1], abs=ROUNDING)
    assert model.to_discrete().terminal == ["dead"]


@pytest.mark.parametrize(("start", "outcome"), [("dead", "died"), ("home", "left")])
def test_an_episode_that_starts_at_a_final_level_takes_no_step(rng, start, outcome):
    rows = []
    for person, length in enumerate(rng.geometric(0.3, 200)):
        rows += [(person, "ward", dose, None) for dose in rng.integers(2, size=length)]
        rows.append((person, "dead", 0, "died") if person % 3 else (person, "home", 0, "left"))
    frame = pd.DataFrame(rows, columns=["person", "place", "dose", "how"])
    logs = mcesid.Logs.from_frame(
        frame, episode="person", observation="place", action="dose", outcome="how", ending="state"
    )
    model = factored.fit(logs, history=0)
    with pytest.warns(McesidWarning, match="added up to 0"):
        forecast = model.what_if(1, reward=lambda dose: dose, horizon=5, initial=start)
    assert forecast.value == 0
    assert forecast.endings[outcome] == 1
    assert (forecast.marginal()[start] == 1).all()
    assert len(model.simulate(1, episodes=7, horizon=5, initial=start).to_frame()) == 7


@pytest.mark.slow
def test_intervals_cover_a_confounded_effect_and_are_as_wide_as_its_scatter(rng):
    truths = np.array([true_wear(8, False), true_wear(8, False) - true_wear(8, True)])
    scores = []
    for _ in range(40):
        logs = logs_of(machines(rng, 200), observation=["wear"], covariates="load")
        with mcesid.base.errors.holding_warnings():
            found = factored.fit(logs).what_if(
                "run", baseline="service", horizon=8, reward=wear_of, logs=logs, episodes=3000
            )
        errors = error_of(found.interval), error_of(found.difference_interval)
        scores.append(([found.value, found.difference] - truths) / errors)
    assert np.abs(np.mean(scores, axis=0)).max() < STANDARD_ERRORS / 40**0.5
    assert np.abs(np.std(scores, axis=0) - 1).max() < STANDARD_ERRORS / 80**0.5


@pytest.mark.slow
def test_a_threshold_that_the_logging_policy_reacts_to_is_allowed_for_as_sharply(rng):
    """The push does nothing. Being past the threshold brings both pushes and alarms."""
    units = 6000
    scores = []
    for _ in range(16):
        reading = rng.normal(size=units)
        pushes = rng.random(units) < np.where(reading > 0, 0.98, 0.02)
        alarms = rng.random(units) < np.where(reading > 0, 0.6, 0.4)
        table = {"unit": np.arange(units).repeat(2), "reading": reading.repeat(2)}
        table |= {
            "push": pushes.repeat(2),
            "alarm": np.ravel([np.zeros(units, int), alarms], order="F"),
        }
        logs = mcesid.Logs.from_frame(
            table, episode="unit", observation="alarm", action="push", covariates="reading"
        )
        with mcesid.base.errors.holding_warnings():
            found = factored.fit(logs).what_if(
                True, baseline=False, horizon=1, reward=lambda row: row["next_alarm"], logs=logs
            )
        scores.append(found.difference / error_of(found.difference_interval))
    assert abs(np.mean(scores)) < BETWEEN_KNOTS + STANDARD_ERRORS / len(scores) ** 0.5


def test_the_check_undoes_a_shrunken_effect(logs):
    model = factored.fit(logs, history=0)
    factor = model._data.factors[0]
    rows = slice(*factor.design.first_rows[1:3] * factor.design.shape[1])  # the action's own term
    question = {"baseline": "service", "horizon": 8, "reward": wear_of, "episodes": 10_000}
    with mcesid.base.errors.holding_warnings():
        whole = model.what_if("run", logs=logs, **question)
        factor.theta[rows] *= 0.6
        del factor.__dict__["kernel"]
        shrunken = without_logs(model).what_if("run", **question)
        mended = model.what_if("run", logs=logs, **question)
    assert (
        abs(mended.difference - whole.difference) < abs(shrunken.difference - whole.difference) / 3
    )


def test_every_form_of_a_policy_gives_the_same_forecast(model, tmp_path):
    table = pd.DataFrame({"wear": ["..1", "2.."], "work": ["run", "service"]})
    table.to_csv(tmp_path / "rule.csv", index=False)
    forms = [
        {"policy": lambda row: np.where(row["wear"] >= 2, "service", "run")},
        {"policy": lambda row: "service" if row["wear"] >= 2 else "run"},
        {"policy": lambda row: "service" if np.sum([row["wear"], 0 * row["load"]]) >= 2 else "run"},
        {"policy": lambda row: {"work": np.where(row["wear"] >= 2, "service", "run")}},
        {"policy": lambda row: np.eye(2)[(row["wear"] >= 2) * 1]},
        {"policy": lambda row: {"service": row["wear"] >= 2, "run": row["wear"] < 2}},
        {"policy": lambda row: np.where(row["wear"] >= 2, "service", None), "otherwise": "run"},
        {"policy": table},
        {"policy": table[:1], "otherwise": "service"},
        {"policy": tmp_path / "rule.csv"},
    ]
    assert len({model.what_if(**form, **FEW).value for form in forms}) == 1
    as_logged = model.what_if(lambda row: None, otherwise="logged", baseline="logged", **FEW)
    assert as_logged.difference == 0


def test_a_table_reads_a_covariate_exactly(model):
    table = pd.DataFrame({"load": ["..0.3", "0.31.."], "work": ["run", "service"]})
    for load, action in ((0.3, "run"), (0.32, "service")):
        assert model.what_if(table, given={"load": load}, **FEW).evidence.action.tolist() == [
            action
        ]


def test_a_probability_of_each_action_is_honoured(model, rng):
    evidence = model.what_if(lambda row: [0.25, 0.75], horizon=1, seed=seed_from(rng)).evidence
    assert_close_probabilities(evidence.set_index("action").expected_visits["run"], 0.25, 10_000)


def test_a_reward_table_adds_up_as_its_function_does(model):
    table = pd.DataFrame({"next_wear": ["3..", 0], "work": ["run", "service"], "cost": [5, 2]})

    def cost(row):
        is_run = row["work"] == "run"
        return 5 * (row["next_wear"] >= 3) * is_run + 2 * (row["next_wear"] == 0) * ~is_run

    first, second = (model.what_if("logged", **FEW | {"reward": form}) for form in (table, cost))
    assert first.value == second.value > 0


def test_covariates_stay_rise_or_follow_what_is_given(rng):
    frame = machines(rng, 100).assign(make=lambda rows: rows.unit % 3)
    model = factored.fit(logs_of(frame, observation=["wear", "make"]))
    rows = model.simulate("run", horizon=3, given={"age": 30, "load": [1, -1, 0.5]}).to_frame()
    assert rows.age.tolist() == [30, 31, 32, 33] * 100
    assert rows.load[rows.step < 3].tolist() == [1, -1, 0.5] * 100
    rows = rows.assign(make=rows.observation.str[1])
    assert (rows.groupby("episode")[["site", "make"]].nunique() == 1).all(axis=None)
    start = model.what_if("run", horizon=1, initial={"wear": 4}, episodes=100).marginal("wear")
    assert start.at[0, 4] == 1
    with pytest.warns(McesidWarning, match="'load' reaches 9, far outside"):
        model.what_if("run", given={"load": 9}, **FEW)


def test_a_forecast_remembers(rng):
    model = factored.fit(echoes(rng))
    forecast = model.what_if(lambda row: 1 - np.nan_to_num(row["push[-1]"]), horizon=5)
    np.testing.assert_allclose(forecast.marginal()[1][2:], [0.9, 0.1, 0.9, 0.1], atol=0.06)
    with pytest.raises(InputError, match="history=0"):
        model.to_discrete()


def test_an_action_that_the_logging_policy_never_took_there_warns(rng):
    frame = machines(rng)
    frame["work"] = frame.work.where(frame.load > 0, "run")
    model = factored.fit(logs_of(frame))
    with pytest.warns(McesidWarning, match="thin evidence.*work 'service'"):
        thin = model.what_if("service", **FEW).evidence.thin_visits[0]
    assert thin == pytest.approx(4 * (frame.load < 0).mean(), abs=0.5)
    assert model.what_if("run", **FEW).warnings == []


def test_a_diagnosis_finds_the_memory_that_a_model_lacks(rng):
    logs = echoes(rng)
    forgetful = factored.fit(logs, history=0)
    found = forgetful.diagnose(logs)
    assert found.table.found["previous action"]
    assert "longer history" in found.summary()
    assert factored.fit(logs).diagnose(logs).table.bits_gained.max() < 0.01
    with pytest.warns(McesidWarning, match="not enough to predict"):
        forgetful.what_if(1, horizon=3, reward=lambda row: row["signal"], logs=logs)
    steps = found.steps
    assert (
        (steps.logged - steps.forecast).abs() < STANDARD_ERRORS * 1.2 * steps.standard_error
    ).all()


def test_an_enumerated_model_plans_and_serves_as_a_base(model, rng):
    discrete = model.to_discrete(GIVEN)
    plan = discrete.plan(reward=lambda state: state[0], horizon=6, minimise=True, caution=0)
    assert (
        plan.value
        <= discrete.what_if("service", reward=lambda state: state[0], horizon=6).value + ROUNDING
    )
    frame = machines(rng, 2000)
    few, test = (
        logs_of(part[part.load == 0.5], covariates=None) for part in (frame[:440], frame[440:])
    )
    with mcesid.base.errors.holding_warnings():
        assert mcesid.fit(few, base=discrete).log_loss(test) < mcesid.fit(few).log_loss(test)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"policy": None}, "2 actions to choose from"),
        ({"policy": "mend"}, "'mend' for 'work'"),
        ({"policy": lambda row: row["ware"]}, "column 'ware', which does not exist"),
        ({"policy": lambda row: row["next_wear"]}, "column 'next_wear', which does not exist"),
        ({"policy": lambda row: 1 / 0}, "ZeroDivisionError"),
        ({"policy": lambda row: [0.5, 0.2]}, "sums to 0.7"),
        (
            {"policy": pd.DataFrame({"wear": [0], "work": ["run"]})},
            "no action for the row with wear",
        ),
        ({"reward": lambda row: row["wear[-1]"]}, "finite numbers"),
        ({"reward": lambda row: row["wear"][:3]}, "failed for the row with wear"),
        ({"given": {"site": "east"}}, "never seen"),
        ({"given": {"wear": 1}}, "use initial="),
        ({"given": {"load": [1, 1]}}, "each of the 4 steps"),
        ({"initial": 3}, "initial must map"),
        ({"horizon": 10**9}, "past the limit"),
    ],
)
@pytest.mark.slow
def test_bad_questions_are_refused(model, question, message):
    with pytest.raises(InputError, match=message):
        model.what_if(**{"policy": "run"} | FEW | question)


def test_what_cannot_be_enumerated_or_held_is_refused(model, rng):
    with pytest.raises(InputError, match="given= for 'load'"):
        model.to_discrete()
    with pytest.raises(InputError, match="GB of memory"):
        model.simulate("run", episodes=10**12)
    wide = pd.DataFrame(rng.integers(10, size=(200, 30))).add_prefix("x")
    with pytest.raises(InputError, match="past the limit"):
        factored.fit(mcesid.Logs.from_frame(wide, observation=list(wide)), 0, 0).to_discrete()
    with pytest.warns(McesidWarning, match="added up to 0"):
        model.what_if("run", **FEW | {"reward": lambda row: row["mode"] == "Noisy"})
