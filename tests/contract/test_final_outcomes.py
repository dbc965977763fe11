"""A reward on each episode's last row alone is paid once, and the horizon stays within the logs."""

import numpy as np
import pandas as pd
import pytest

import mcesid
from everyday import HAZARD, NEXT_FEVER, WARD_COLUMNS, assert_covers, risk, ward, ward_shares
from helpers import written
from mcesid import InputError, Logs

DAYS = 4
NO_DEATHS = 0 * HAZARD
SCORES = np.array([[60.0, 57.0], [40.0, 45.0]])  # by the last day's fever and drug
WIDEST = 2.5
COLUMNS = WARD_COLUMNS | {"reward": "score"}


@pytest.fixture(params=["discrete", "factored"])
def fit(request):
    return lambda table, **keywords: mcesid.fit(
        Logs.from_frame(table, **COLUMNS | keywords), family=request.param
    )


def scored(rng, hazard=NO_DEATHS):
    table = ward(rng, 3000, DAYS, hazard)
    score = rng.normal(SCORES[table.fever, table.drug], 3)
    return table.assign(score=np.where(table.day == DAYS - 1, score, np.nan))


def mean_score(drug, hazard=NO_DEATHS):
    return (ward_shares(drug, DAYS, hazard)[-1] * (1 - hazard) * SCORES).sum()


FORMS = {
    "empty before": (lambda table: table, {}),
    "0 before": (lambda table: table.fillna(0), {}),
    "flagged as ended": (
        lambda table: table.assign(over=table.day == DAYS - 1),
        {"terminated": "over"},
    ),
    "with drop-outs": (lambda table: table[table.day <= table.patient % 7], {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_final_outcome_is_paid_once(rng, fit, form, tmp_path):
    change, keywords = FORMS[form]
    model = fit(change(scored(rng)), **keywords)
    assert_covers(model.what_if(1), mean_score(1), WIDEST)
    assert_covers(model.what_if(0, horizon=3 * DAYS), mean_score(0), 2 * WIDEST)
    model.save(tmp_path / "model")
    loaded = mcesid.load(tmp_path / "model")
    assert loaded.what_if(1).value == pytest.approx(mean_score(1), abs=WIDEST)
    with pytest.raises(InputError, match=f"final outcome.*horizon={DAYS}"):
        loaded.what_if(1, horizon=DAYS - 1)


def test_an_outcome_on_a_last_observation(rng, fit):
    table = scored(rng)
    after = table.query("day == 3").assign(day=DAYS, drug=np.nan)
    after["fever"] = 1 * (rng.random(len(after)) < NEXT_FEVER[table.fever, table.drug][after.index])
    model = fit(pd.concat([table.assign(score=np.nan), after]))
    assert_covers(model.what_if(1), mean_score(1), WIDEST)


def test_an_earlier_ending_pays_its_own_outcome(rng, fit):
    table = scored(rng, HAZARD)
    model = fit(table.assign(score=table.score.mask(table.died == 1, -10)), terminated="died")
    assert_covers(model.what_if(1), mean_score(1, HAZARD) - 10 * risk(1, DAYS), 3 * WIDEST)


def test_zeros_that_may_be_cut_off_need_their_endings(rng):
    with pytest.raises(InputError, match="terminated="):
        Logs.from_frame(ward(rng), **WARD_COLUMNS, reward="died")


def test_counted_logs_refuse_a_final_outcome(rng, tmp_path):
    with pytest.raises(InputError, match=r"final outcome.*read_logs"):
        mcesid.reduce_logs(written(scored(rng), tmp_path, 2), **COLUMNS)


@pytest.mark.filterwarnings("ignore:A gain over current practice")
def test_a_plan_aims_at_the_final_outcome(rng):
    plan = mcesid.fit(Logs.from_frame(scored(rng), **COLUMNS)).plan(minimise=False)
    assert plan.policy[-2:].argmax(axis=2).tolist() == [[1, 1], [0, 1]]


def test_a_row_a_decision_is_an_episode_of_one_step(rng, fit):
    table = ward(rng, 6000, 1).rename(columns={"died": "score"})
    model = fit(table)
    for horizon in (None, 5):
        assert_covers(model.what_if(0, horizon=horizon), risk(0, 1), 0.06)


@pytest.mark.filterwarnings("ignore:.*thin evidence")
def test_a_reward_that_only_last_rows_show_is_learnt(rng, fit):
    table = ward(rng, 500, 2, NO_DEATHS)
    table = table.assign(score=np.where(table.day == 1, 7.0, 1.0), fever=table.day)
    assert fit(table).what_if("logged").value == pytest.approx(8, abs=0.1)


def test_the_horizon_is_the_longest_logged_episode(rng, fit, tmp_path):
    def steps(model):
        return len(model.what_if("logged").marginal()) - 1

    table = ward(rng, 100, 6, NO_DEATHS).assign(score=1.0)
    model = fit(table)
    model.save(tmp_path / "model")
    assert steps(model) == steps(mcesid.load(tmp_path / "model")) == 6
    assert steps(fit(table.assign(drug=table.drug.mask(table.day == 5)))) == 5
    assert steps(fit(ward(rng, 3, 200, NO_DEATHS).assign(score=1.0))) == 120


@pytest.mark.parametrize("parts", [1, 7])
def test_counted_logs_know_their_longest_episode(rng, tmp_path, parts):
    table = ward(rng, 100, 9, NO_DEATHS).sort_values("day")
    logs = mcesid.reduce_logs(written(table, tmp_path, parts), **WARD_COLUMNS)
    assert len(mcesid.fit(logs, penalty=1.0).what_if(0).marginal()) == 10
