"""A discrete model whose state is not enough asks a factored one."""

import pickle

import numpy as np
import pytest

import mcesid
from cohorts import (
    ROLES,
    assert_effect_is_covered,
    builds_up,
    cohort,
    cohort_logs,
    falls_with_time,
    has_no_memory,
    true_effect,
    true_risk,
)
from mcesid import Logs, McesidWarning

ROUNDING = 1e-9
SIMULATION = 0.01  # in a probability, from 10,000 episodes or more
RISK = 0.06  # about four standard errors, from 3,000 people


@pytest.mark.parametrize("logit", [builds_up, falls_with_time])
def test_memory_that_changes_the_answer_is_allowed_for(rng, logit):
    model = mcesid.fit(cohort_logs(cohort(rng, logit)))
    forecast = model.what_if(1, baseline=0, horizon=10)
    assert (model.family, forecast.answered_by) == ("discrete", "factored")
    assert_effect_is_covered(forecast, true_effect(logit), widest=0.15)
    assert "factored model, since the logs also depend on" in forecast.summary()
    assert forecast.endings.sum() == pytest.approx(forecast.model_value, abs=SIMULATION)
    assert forecast.endings.sum() + forecast.unfinished == pytest.approx(1, abs=ROUNDING)
    np.testing.assert_allclose(forecast.occupancy.sum(axis=1), np.ones(11), atol=ROUNDING)
    assert pickle.loads(pickle.dumps(forecast)).summary() == forecast.summary()


def test_every_form_of_question_is_put_to_it(rng):
    model = mcesid.fit(cohort_logs(cohort(rng, builds_up)))
    learnt = model.what_if([1, 1], horizon=10, initial=1)
    stated = model.what_if(
        {0: 1, 1: 1}, horizon=10, initial=1, reward=lambda outcome: outcome == "ended"
    )
    assert learnt.answered_by == stated.answered_by == "factored"
    assert stated.value == pytest.approx(learnt.value, abs=2 * SIMULATION)
    assert stated.occupancy[0].tolist() == [0, 1]
    partly = model.what_if({1: 1}, otherwise="logged", baseline="logged", horizon=10)
    assert 0 < partly.difference < model.what_if(1, baseline="logged", horizon=10).difference


def test_endings_with_no_reward_are_allowed_for_too(rng):
    model = mcesid.fit(cohort_logs(cohort(rng, builds_up), reward=None))
    forecast = model.what_if(1, horizon=10)
    assert forecast.endings.sum() == pytest.approx(true_risk(builds_up, 1), abs=RISK)


def test_memory_that_does_not_matter_brings_no_warning(rng):
    model = mcesid.fit(cohort_logs(cohort(rng, falls_with_time)))
    assert model.diagnose().warnings
    forecast = model.what_if(1, horizon=1, reward=lambda ill: ill)
    assert (forecast.answered_by, forecast.warnings) == ("discrete", [])


def test_logs_with_no_memory_need_no_other_model(rng, monkeypatch):
    monkeypatch.delattr(mcesid.factored.FactoredModel, "_fitted_to")
    forecast = mcesid.fit(cohort_logs(cohort(rng, has_no_memory))).what_if(1, baseline=0)
    assert_effect_is_covered(forecast, true_effect(has_no_memory), widest=0.15)


def test_where_no_factored_model_can_be_had_there_is_a_warning(rng, tmp_path):
    logs = cohort_logs(cohort(rng, builds_up))
    model = mcesid.fit(logs)
    with pytest.warns(McesidWarning, match="not enough"):
        model.what_if(1, initial=[0.5, 0.5])
    model.save(tmp_path / "model.mcesid")
    loaded = mcesid.load(tmp_path / "model.mcesid")
    with pytest.warns(McesidWarning, match="not enough.*give logs="):
        loaded.what_if(1)
    assert loaded.what_if(1, logs=logs).value == model.what_if(1).value


def test_a_final_outcome_may_depend_on_the_whole_episode(rng):
    table = cohort(rng, lambda **_: -99, people=2000, months=6)
    doses = table.groupby("person").dose.transform("sum")
    table["score"] = np.where(table.month == 5, rng.normal(doses / 3), np.nan)
    forecast = mcesid.fit(Logs.from_frame(table, **ROLES, reward="score")).what_if(1, baseline=0)
    assert_effect_is_covered(forecast, 2.0, widest=0.5)
