"""Plans that read covariates, many columns, several action columns, or earlier steps."""

import numpy as np
import pandas as pd
import pytest
from plan_cases import CLINIC, clinic_rows, comfort

import mcesid
from mcesid import InputError, Logs, factored

AGREEMENT = 0.9  # with the best action, as a share of the rows
pytestmark = pytest.mark.filterwarnings("ignore:.*(not established|planned on these|beyond what)")


@pytest.fixture(scope="module")
def logs(seed):
    return Logs.from_frame(clinic_rows(np.random.default_rng(seed), 600), **CLINIC)


@pytest.fixture(scope="module")
def model(logs):
    return mcesid.fit(logs)


@pytest.fixture(scope="module")
def plan(model):
    return model.plan(reward=comfort)


def test_the_plan_and_its_rule_follow_the_covariate(rng, model, plan):
    rows = clinic_rows(rng, 500).query("pain > 0 and pain < 6")
    assert (plan.act(rows) == (rows.marker > 0.5)).mean() > AGREEMENT
    assert plan.rule.startswith("if marker is under 0.")
    assert plan.lower_bound > 0
    against_table = model.what_if(plan, baseline=plan.table, reward=comfort)
    assert against_table.difference == pytest.approx(plan.table_loss, abs=0.1)
    assert model.what_if(plan.act, reward=comfort).value == pytest.approx(against_table.value, 0.02)


def test_a_covariate_is_needed_only_if_it_is_read(plan):
    assert plan.act({"pain": 3, "marker": 0.9}) == 1
    with pytest.raises(InputError, match="needs the column 'marker'"):
        plan.act({"pain": 3})
    with pytest.warns(mcesid.McesidWarning, match="far outside"):
        plan.act({"pain": 3, "marker": 90})


def test_the_threads_do_not_change_the_plan(model, plan):
    alone = model.plan(reward=comfort, threads=1)
    assert alone.rule == plan.rule
    assert alone.value == pytest.approx(plan.value, rel=0.01)


def test_a_budget_on_a_numeric_column_limits_its_total(rng, model):
    plan = model.plan(reward=comfort, horizon=6, budget={"dose": 1})
    rows = clinic_rows(rng, 5000, plan.act)
    assert rows.dose.sum() / 5000 == pytest.approx(1, rel=0.15)
    assert rows[rows.dose > 0].marker.quantile(0.05) > 0.45


def test_allowed_on_readings_saves_as_a_table_but_not_as_a_function(model, tmp_path):
    table = pd.DataFrame({"marker": ["..<0.8", "0.8..", "0.8.."], "dose": [0, 0, 1]})
    rows = {"pain": 3, "marker": [0.2, 0.799, 0.8]}
    model.plan(reward=comfort, allowed=table).save(tmp_path / "plan")
    assert mcesid.load(tmp_path / "plan").act(rows).tolist() == [0, 0, 1]
    by_function = model.plan(reward=comfort, allowed=lambda marker, dose: marker >= 0.8 * dose)
    assert by_function.act(rows).tolist() == [0, 0, 1]
    with pytest.raises(InputError, match="give allowed as a table"):
        by_function.save(tmp_path / "other")


def test_a_loaded_model_needs_its_logs_or_no_caution(model, logs, tmp_path):
    model.save(tmp_path / "model")
    loaded = mcesid.load(tmp_path / "model")
    with pytest.raises(InputError, match="needs the logs"):
        loaded.plan(reward=comfort)
    with pytest.warns(mcesid.McesidWarning, match="not judged"):
        assert loaded.plan(reward=comfort, caution=0).lower_bound is None
    assert loaded.plan(logs, comfort).lower_bound > 0


def test_a_reward_that_varies_with_the_step_is_followed(model):
    plan = model.plan(reward=lambda row: row["dose"] * (row["step"] - 2.5), horizon=6)
    assert plan.act({"pain": 3, "marker": 0.5, "step": range(6)}).tolist() == [0, 0, 0, 1, 1, 1]


def test_an_action_that_practice_never_takes_in_a_region_is_not_chosen_there(rng):
    def practice(row):
        return (rng.random(len(row)) < 0.5) & (row.marker < 0.75)

    logs = Logs.from_frame(clinic_rows(rng, 800, practice), **CLINIC)
    plan = mcesid.fit(logs).plan(reward=comfort)
    assert plan.act({"pain": 3, "marker": [0.2, 0.65, 0.95]}).tolist() == [0, 1, 0]


def test_several_action_columns_and_more_inputs_than_can_be_paired(rng):
    """The pay needs one switch to match a pair of the columns, and the other to be off."""
    size = 6000
    rows = pd.DataFrame(rng.integers(2, size=(size, 16)), columns=[*"abcdefghijklmn", "on", "up"])
    rows["episode"] = np.arange(size) // 4
    logs = Logs.from_frame(rows, observation=list("abcdefghijklmn"), action=["on", "up"])
    plan = factored.fit(logs, history=0).plan(
        reward=lambda m, n, on, up: 1.0 * (on == (m & n)) - up, horizon=3
    )
    actions = plan.act(rows[:200])
    assert (actions.on == (rows.m & rows.n)[:200]).all()
    assert not actions.up.any()
    assert plan.act(rows.iloc[0].to_dict()) == actions.iloc[0].to_dict()


def test_many_actions_that_were_logged_evenly_are_all_open(rng):
    rows = pd.DataFrame({"x": rng.integers(3, size=3000), "u": rng.integers(30, size=3000)})
    model = factored.fit(Logs.from_frame(rows, observation="x", action="u"), history=0)
    plan = model.plan(reward=lambda x, u: 1.0 - abs(u - 10 * x), horizon=2)
    assert plan.act({"x": [0, 1, 2]}).tolist() == [0, 10, 20]


def test_too_many_actions_are_refused(rng):
    rows = pd.DataFrame(rng.integers(12, size=(300, 3)), columns=["x", "u", "v"])
    model = factored.fit(Logs.from_frame(rows, observation="x", action=["u", "v"]), history=0)
    with pytest.raises(InputError, match="past the limit of 100"):
        model.plan(reward=lambda x: x)


def test_a_final_outcome_is_aimed_at(rng):
    rows = clinic_rows(rng, 1500, steps=4)
    rows["score"] = (-rows.pain - 0.2 * rows.dose).where(rows.step == 3)
    plan = mcesid.fit(Logs.from_frame(rows, **CLINIC, reward="score")).plan(minimise=False)
    assert plan.act({"pain": 3, "marker": [0.1, 0.9], "step": 2}).tolist() == [0, 1]


def tolerance_rows(rng, people, policy=None):
    """A dose relieves only if none was taken a step before, and else it hurts."""
    row = pd.DataFrame({"person": np.arange(people), "relief": 1, "dose[-1]": np.nan})
    frames = []
    for step in range(8):
        row = row.assign(step=step)
        dose = rng.integers(2, size=people) if policy is None else policy(row).to_numpy(int)
        frames.append(row.assign(dose=dose))
        effect = dose * np.where(row["dose[-1]"] == 1, -1, 1) * (rng.random(people) < 0.9)
        is_noise = rng.random(people) < 0.6
        relief = np.where(is_noise, rng.integers(3, size=people), 1 + effect)
        row = row.assign(relief=relief, **{"dose[-1]": dose})
    return pd.concat(frames).sort_values(["person", "step"], ignore_index=True)


def tolerance_model(rng, people, **options):
    rows = tolerance_rows(rng, people)
    logs = Logs.from_frame(rows, observation="relief", action="dose", episode="person")
    return factored.fit(logs, **options)


def relief(next_relief):
    return 1.0 * next_relief


@pytest.fixture(scope="module")
def with_history(seed):
    return tolerance_model(np.random.default_rng(seed), 2000).plan(reward=relief)


@pytest.mark.parametrize("history", [0, 2])
def test_a_loaded_plan_reads_the_past_on_another_model(rng, with_history, history, tmp_path):
    with_history.save(tmp_path / "plan")
    loaded, other = mcesid.load(tmp_path / "plan"), tolerance_model(rng, 1000, history=history)
    names = {"episode": "person", "observation": "relief", "action": "dose"}
    rows = other.simulate(loaded, horizon=7, episodes=50).to_frame().rename(columns=names)
    rows = rows.dropna(subset="dose")
    assert rows.dose.tolist() == loaded.act(rows).tolist()
    assert 0.4 < rows.dose.mean() < 0.7


def test_a_plan_reads_the_past_where_it_matters(rng, with_history):
    rows = tolerance_rows(rng, 200, with_history.act)
    is_relieving = (rows.dose == 1) & (rows["dose[-1]"] != 1)
    assert is_relieving.sum() > AGREEMENT * max(rows.dose.sum(), len(rows) / 2)
    assert "dose[-1]" in with_history.rule


def test_whole_episodes_give_the_past_in_any_order_of_rows(rng, with_history):
    rows = tolerance_rows(rng, 30)
    shuffled = rows.drop(columns="dose[-1]").sample(frac=1, random_state=0)
    assert with_history.act(shuffled).sort_index().equals(with_history.act(rows))
    assert with_history.act({"relief": 1, "step": 0}) == with_history.act(rows.iloc[0])


def test_rows_without_their_past_are_refused(rng, with_history):
    rows = tolerance_rows(rng, 3).drop(columns="dose[-1]")
    with pytest.raises(InputError, match=r"whole episodes with 'person', or the columns 'dose\["):
        with_history.act({"relief": 1, "step": 3})
    for incomplete in (rows[rows.step != 2], rows[rows.step > 0], pd.concat([rows, rows[:1]])):
        with pytest.raises(InputError, match="missing or repeated"):
            with_history.act(incomplete)
    rows.loc[1, "dose"] = None
    assert with_history.act(rows).isna().tolist() == [False] * 2 + [True] * 6 + [False] * 16
