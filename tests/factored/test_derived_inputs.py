"""Running inputs, columns that share a scale, and what a model adjusts for."""

import numpy as np
import pandas as pd
import pytest
from small_panels import logs_of, machines

import mcesid
from cohorts import (
    assert_effect_is_covered,
    builds_up,
    cohort,
    cohort_logs,
    falls_with_time,
    has_no_memory,
    true_effect,
)
from helpers import STANDARD_ERRORS
from mcesid import InputError, Logs, McesidWarning, factored
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import Input
from mcesid.factored.panel import Panel, PanelSteps
from mcesid.factored.schema_building import schema_of
from mcesid.logs.logs import episodes_of

ROUNDING = 1e-9


def inputs_of(model, column):
    effects = model.effects()
    return set(effects.input[effects.column == column])


def test_running_inputs_are_the_same_in_logs_and_a_step_at_a_time(rng):
    frame = machines(rng, 40, steps=6).assign(oil=lambda rows: rng.normal(size=len(rows)))
    logs = episodes_of(logs_of(frame, observation=["wear", "mode", "oil"], covariates=None))
    schema = schema_of(logs, has_running_inputs=True)
    panel, derived = Panel(schema, logs), schema.with_role("derived")
    by_name = {schema.variables[index].name: panel.numbers_of(index) for index in derived}
    by_unit = frame.groupby("unit")
    run = (frame.wear != by_unit.wear.shift()).cumsum()
    np.testing.assert_allclose(
        by_name["oil[total]"], by_unit.oil.cumsum() - frame.oil, atol=ROUNDING
    )
    np.testing.assert_array_equal(by_name["wear[since]"], frame.groupby(run).cumcount())
    np.testing.assert_array_equal(by_name["oil[first]"], by_unit.oil.transform("first"))
    np.testing.assert_array_equal(by_name["step"], frame.month)

    values = [Input(index, lag) for index in schema.columns.values() for lag in (0, 1)]
    before = None
    for step in range(6):
        steps = PanelSteps(panel, np.flatnonzero(logs.step == step))
        batch = CodedBatch.of(schema, steps, values)
        batch.derive(derived, before)
        for index in map(Input, derived):
            np.testing.assert_allclose(batch.numbers(index), steps.numbers(index), atol=ROUNDING)
        before = batch


@pytest.mark.parametrize(
    ("logit", "needed"), [(builds_up, "dose[total]"), (falls_with_time, "step")]
)
def test_what_builds_up_over_an_episode_is_found(rng, tmp_path, logit, needed):
    logs = cohort_logs(cohort(rng, logit))
    model = factored.fit(logs)
    assert needed in inputs_of(model, "ending")
    forecast = model.what_if(1, baseline=0, horizon=10)
    assert_effect_is_covered(forecast, true_effect(logit), widest=0.15)
    model.save(tmp_path / "model.mcesid")
    loaded = mcesid.load(tmp_path / "model.mcesid")
    assert loaded.what_if(1, baseline=0, horizon=10, logs=logs).difference == forecast.difference
    with pytest.raises(InputError, match=r"remembers .*history=0"):
        model.to_discrete()
    assert needed not in inputs_of(factored.fit(logs, history=0), "ending")
    assert needed not in inputs_of(factored.fit(logs, parents={"ending": "ill"}), "ending")


def test_a_prediction_takes_a_total_as_given_or_from_the_steps_given(rng):
    model = factored.fit(cohort_logs(cohort(rng, builds_up)))

    def risk(**past):
        return model.predict({"ill": 1, "dose": 1} | past)["ending"].at[0, "ended"]

    assert risk(**{"dose[total]": 8}) > 3 * risk()
    past = {"dose[-1]": 1, "ill[-1]": 1, "dose[-2]": 1, "ill[-2]": 1}
    assert risk(**past) == risk(**past, **{"dose[total]": 2})


def test_a_total_that_the_logs_never_reach_is_followed_and_flagged(rng):
    def seldom(rng, ill, before):
        return rng.random(len(ill)) < 0.25

    model = factored.fit(cohort_logs(cohort(rng, builds_up, 10_000, 14, seldom)))
    with pytest.warns(McesidWarning, match=r"'dose\[total\]' beyond what the logs show"):
        forecast = model.what_if(1, baseline=0)
    assert_effect_is_covered(forecast, true_effect(builds_up, 14), widest=0.4)


def test_the_worst_of_several_parts_is_an_input(rng):
    parts = rng.binomial(4, 0.4, (4000, 6))
    table = pd.DataFrame(parts, columns=list("abcdef")).assign(unit=np.arange(4000) // 10)
    table["stop"] = rng.random(4000) < np.where(parts.max(axis=1) == 4, 0.8, 0.1)
    logs = Logs.from_frame(table, episode="unit", observation=list("abcdef"), action="stop")
    assert inputs_of(factored.fit(logs), "stop") == {"greatest of a to f"}


def test_the_model_alone_is_not_confounded_by_a_weak_cause(rng):
    """The push does nothing. Being old brings pushes, and a few more alarms."""
    effects = []
    for _ in range(12):
        is_old = (rng.random(300) < 0.5).repeat(10)
        table = {"unit": np.arange(3000) // 10, "old": is_old}
        table["push"] = 1 * (rng.random(3000) < np.where(is_old, 0.9, 0.1))
        table["alarm"] = 1 * (rng.random(3000) < np.where(is_old, 0.54, 0.46))
        roles = {"episode": "unit", "observation": "alarm", "action": "push", "covariates": "old"}
        model = factored.fit(Logs.from_frame(table, **roles))
        alarms = model.predict({"alarm": 0, "push": [0, 1], "old": True})["alarm"][1]
        effects.append(alarms[1] - alarms[0])
    confounding = 0.8 * 0.08
    assert abs(np.mean(effects)) < min(confounding / 2, STANDARD_ERRORS * np.std(effects) / 12**0.5)


def test_adjusting_for_a_policy_with_memory_leaves_a_model_with_none(rng):
    model = factored.fit(cohort_logs(cohort(rng, has_no_memory, 6000)))
    assert "dose[-1]" in inputs_of(model, "dose")
    assert model.history == 0
    forecast = model.to_discrete().what_if(1, baseline=0, horizon=10)
    assert forecast.difference == pytest.approx(true_effect(has_no_memory), abs=0.05)


def test_current_practice_comes_out_as_logged_and_other_policies_follow(rng):
    frame = machines(rng, 200)
    model = factored.fit(logs_of(frame))
    question = {"horizon": 8, "discount": 0.9, "reward": lambda wear, next_wear: wear * next_wear}
    paid = frame.wear * frame.wear.shift(-1) * 0.9**frame.month
    returns = paid[frame.month < 8].groupby(frame.unit).sum()
    practice = model.what_if("logged", **question)
    assert practice.value == pytest.approx(returns.mean(), abs=ROUNDING)
    assert np.ptp(practice.interval) >= 3.9 * returns.sem()

    def hardly_another(wear, step):
        return "service" if wear == 4 and step == 0 else None

    alone = model.what_if(hardly_another, otherwise="logged", **question)
    assert alone.value == pytest.approx(returns.mean(), abs=ROUNDING)


def test_episodes_that_drop_out_are_no_anchor(rng):
    """The worn leave, so the mean of those that stay is too low."""
    frame = machines(rng, 2000)
    has_left = (
        ((frame.wear >= 3) & (rng.random(len(frame)) < 0.5))
        .groupby(frame.unit)
        .shift(fill_value=False)
    )
    kept = frame[~has_left.groupby(frame.unit).cummax()]
    forecast = factored.fit(logs_of(kept)).what_if("logged", horizon=10, reward=lambda wear: wear)
    truth = frame.wear[frame.month < 10].sum() / 2000
    assert abs(forecast.value - truth) < np.ptp(forecast.interval) < 0.15 * truth


def test_even_odds_of_ending_are_an_estimate_too(rng):
    """Exactly half of the steps end their episode, so the fit holds the intercept at 0."""
    steps = rng.permutation(np.repeat(np.arange(1, 13), [*2 ** np.arange(10, -1, -1), 1]))
    table = pd.DataFrame({"visit": np.arange(len(steps)).repeat(steps + 1)})
    table["page"] = rng.integers(3, size=len(table))
    table["left"] = table.visit != table.visit.shift(-1)
    logs = Logs.from_frame(table, episode="visit", observation="page", terminated="left")
    model = factored.fit(logs, parents={"ending": []})
    forecast = model.what_if(horizon=30, reward=1, initial=0, episodes=200_000)
    width = 2 * 1.96 * steps.std() / len(steps) ** 0.5
    assert np.ptp(forecast.interval) == pytest.approx(width, rel=0.3)


def test_an_ending_that_was_logged_once_is_flagged(rng):
    table = cohort(rng, lambda **_: -99, people=400, months=6).reset_index(drop=True)
    table.loc[len(table) - 1, ["died", "deaths"]] = True, 1
    with pytest.warns(McesidWarning, match="the logs show it only 1 time"):
        factored.fit(cohort_logs(table)).what_if("logged")
