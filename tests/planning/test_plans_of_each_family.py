"""What a plan does, whether a discrete model made it or a factored one."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plan_cases import (
    MACHINE,
    STEPS,
    WEAR,
    least_machine_cost,
    machine_cost,
    machine_model,
    machine_rows,
    machine_totals,
)

import mcesid
from helpers import FIXTURES
from mcesid import InputError, McesidWarning
from mcesid.cli.main import main

SHARE_OF_GAIN = 0.9  # that a plan must reach
MODEL_ERROR = 0.15  # in the uses that a budget allows, as a share
pytestmark = pytest.mark.filterwarnings("ignore:.*(not established|planned on these|thin evidence)")


@pytest.fixture(scope="module", params=["discrete", "factored"])
def model(request, seed):
    return machine_model(np.random.default_rng(seed), request.param)


@pytest.fixture(scope="module")
def plan(model):
    return model.plan(horizon=STEPS, minimise=True)


@pytest.fixture
def rows():
    return pd.DataFrame({"wear": np.arange(WEAR)}, index=list("abcdefgh"))


def test_a_plan_with_a_learnt_cost_is_near_the_best_and_its_bound_holds(rng, plan):
    usual, _ = machine_totals(rng, None)
    saving = usual - machine_totals(rng, plan.act)[0]
    assert saving > SHARE_OF_GAIN * (usual - least_machine_cost())
    assert 0 < plan.lower_bound < saving
    assert "no hidden cause" in plan.summary()


def test_act_takes_a_row_a_mapping_or_a_frame(plan, rows):
    actions = plan.act(rows)
    assert actions.index.equals(rows.index)
    assert (actions.iloc[0], actions.iloc[-1], actions.name) == ("run", "fix", "work")
    assert plan.act({"WEAR": np.arange(WEAR), "other": 1}).tolist() == actions.tolist()
    assert [plan.act({"wear": wear}) for wear in range(WEAR)] == actions.tolist()
    assert plan.act(rows.loc["h"]) == "fix"
    assert plan.act({"wear": [7, None, "7"]}).tolist() == ["fix", None, "fix"]
    assert plan.act(rows[:0]).empty


def test_the_step_is_optional_and_the_last_one_fixes_nothing(plan):
    steps = [0, STEPS - 1, STEPS, None]
    assert plan.act({"wear": 7, "step": steps}).tolist() == ["fix", "run", "fix", "fix"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"age": 3}, "needs the column 'wear'"),
        ({"wear": [1, 99]}, "99 in row 1"),
        ({"wear": 1, "step": -1}, "count of the steps"),
        ({"wear": 1, "step": 0.5}, "count of the steps"),
        ({"wear": [1, 2], "step": [1, 2, 3]}, "equally long"),
    ],
    ids=str,
)
def test_rows_that_cannot_be_used_are_refused(plan, given, message):
    with pytest.raises(InputError, match=message):
        plan.act(given)


def test_the_rule_is_a_threshold_and_the_table_costs_its_loss_more(model, plan):
    assert len(plan.rule.splitlines()) == 2
    assert "wear" in plan.rule
    with pytest.warns(McesidWarning, match="planned on these logs"):
        whole = model.what_if(plan, baseline=plan.table, horizon=STEPS)
    assert whole.difference == pytest.approx(-plan.table_loss, abs=0.15)
    assert plan.table_loss > 0


def test_a_budget_is_kept_and_well_spent(rng, model):
    limit = 1.0
    plan = model.plan(horizon=STEPS, minimise=True, budget={"fix": limit})
    assert 0.95 * limit < plan.uses["fix"] <= limit + 1e-3
    cost, fixes = machine_totals(rng, plan.act)
    assert fixes == pytest.approx(limit, rel=MODEL_ERROR)
    # By duality, no policy with so few fixes costs less.
    least = max(least_machine_cost(price) - price * fixes for price in np.arange(0, 20, 0.1))
    assert cost < 1.03 * least
    counting = {"reward": lambda work: 1.0 * (work == "run"), "horizon": STEPS}
    assert STEPS - model.what_if(plan.table, **counting).value < (1 + MODEL_ERROR) * limit
    assert "Budget" in plan.summary()


def test_a_budget_counts_late_uses_in_full_under_a_discount(rng, model):
    plan = model.plan(horizon=STEPS, minimise=True, discount=0.85, budget={"fix": 1})
    assert machine_totals(rng, plan.act)[1] == pytest.approx(1, rel=MODEL_ERROR)


def test_a_loose_budget_changes_nothing_and_a_budget_of_0_bars(model, plan, rows):
    loose = model.plan(horizon=STEPS, minimise=True, budget={"fix": 100})
    assert loose.act(rows).equals(plan.act(rows))
    barred = model.plan(horizon=STEPS, minimise=True, budget={"fix": 0})
    assert set(barred.act(rows.assign(step=3))[:6]) == {"run"}
    assert "uses more than the budget" in barred.warnings[0]


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({"mend": 1}, "no action"),
        ({"work": 1}, "holds no amounts"),
        ({"fix": -1}, "at least 0"),
        ({"fix": "two"}, "finite number"),
        (2, "must map"),
        ({("run", "fix"): 3}, "cannot be met"),
    ],
    ids=str,
)
def test_a_bad_budget_is_refused(model, budget, message):
    with pytest.raises(InputError, match=message):
        model.plan(horizon=4, minimise=True, budget=budget)


def test_a_reward_too_large_to_work_with_is_refused(model):
    with pytest.raises(InputError, match="rule an action out with allowed"):
        model.plan(reward=lambda work: -1e30 * (work == "fix"), horizon=3)


def test_allowed_actions_hold_in_the_saved_plan_and_in_its_rule(model, rows, tmp_path):
    plan = model.plan(
        horizon=STEPS, minimise=True, allowed=lambda wear, work: (work == "run") | (wear >= 6)
    )
    plan.save(tmp_path / "plan")
    loaded = mcesid.load(tmp_path / "plan")
    assert loaded.act(rows.assign(step=0)).tolist() == ["run"] * 6 + ["fix"] * 2
    assert "up to 5: run" in loaded.rule
    with pytest.raises(InputError, match=r"allowed leaves .* no action"):
        model.plan(horizon=3, minimise=True, allowed=lambda wear, work: wear < 2)


def test_every_kind_of_copy_is_the_same_plan(model, plan, rows, tmp_path):
    plan.save(tmp_path / "plan.mcesid")
    every_step = rows.merge(pd.DataFrame({"step": range(STEPS)}), how="cross")
    value = model.what_if(plan, horizon=STEPS).value
    twins = mcesid.load(tmp_path / "plan.mcesid"), pickle.loads(pickle.dumps(plan))
    for twin in (*twins, copy.deepcopy(plan)):
        assert twin.summary() == plan.summary()
        assert twin.table.equals(plan.table)
        assert twin.act(every_step).equals(plan.act(every_step))
        assert model.what_if(twin, horizon=STEPS).value == value


@pytest.mark.parametrize("family", ["discrete", "factored"])
def test_a_plan_has_the_warnings_of_its_forecast(rng, family):
    model = machine_model(rng, family, units=2)
    question = {"reward": machine_cost, "horizon": STEPS}
    with pytest.warns(McesidWarning) as caught:
        plan = model.plan(**question, minimise=True)
    assert [str(warning.message) for warning in caught] == plan.warnings
    assert any("thin evidence" in message for message in plan.warnings)


@pytest.mark.parametrize("family", ["discrete", "factored"])
def test_logs_that_paid_nothing_are_refused(rng, family):
    logs = mcesid.Logs.from_frame(
        machine_rows(rng, 30).assign(reward=0), **MACHINE, reward="reward"
    )
    with pytest.raises(InputError, match="nothing to plan for"):
        mcesid.fit(logs, family=family).plan()


@pytest.mark.parametrize("saved", sorted(FIXTURES.glob("plans/v*-*")), ids=lambda path: path.name)
def test_a_saved_plan_of_every_kind_still_opens(saved):
    version, kind = saved.stem.split("-")
    expected = json.loads((saved.parent / f"{version}.json").read_text())[kind]
    plan = mcesid.load(saved) if saved.suffix == ".mcesid" else pickle.loads(saved.read_bytes())
    assert plan.act(pd.DataFrame(expected["rows"])).tolist() == expected["actions"]
    assert_allclose([plan.value, plan.lower_bound, plan.table_loss], expected["figures"])


@pytest.mark.slow
def test_the_commands_plan_act_and_forecast(model, tmp_path, monkeypatch, capsys):
    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    machine_rows(np.random.default_rng(0), 300).to_csv("logs.csv", index=False)
    reading = f"--observation wear --action work --episode unit --family {model.family}"
    run(f"fit logs.csv {reading} --reward cost -o m.mcesid")
    question = "m.mcesid --logs logs.csv --minimise --budget fix=1.5"
    answer = json.loads(run(f"plan {question} -o p.mcesid -o rule.csv --json").out)
    assert answer["budget"][0]["planned"] <= answer["budget"][0]["limit"] + 1e-3 < 1.502
    assert answer["rule"] == mcesid.load("p.mcesid").rule

    Path("new.csv").write_bytes("name;wear;size\n=1+1;7;-1,5\nJosé;0;2\nx;;3\n".encode("latin-1"))
    run("act p.mcesid new.csv --encoding latin-1 -o acted.csv")
    lines = Path("acted.csv").read_text("latin-1").splitlines()
    assert lines == ["name;wear;size;planned_work", "'=1+1;7;-1,5;fix", "José;0;2;run", "x;;3;"]
    assert "already has" in run("act p.mcesid acted.csv --encoding latin-1", 2).err
    assert "also an input" in run("act p.mcesid new.csv -o new.csv", 2).err
    assert "holds a model" in run("act m.mcesid new.csv", 2).err
    assert "holds a plan" in run("what-if p.mcesid --policy logged", 2).err
    assert "Value" in run("what-if m.mcesid --policy p.mcesid --baseline rule.csv").out
    run(f"report {question} --plan -o page.html")
    assert "<pre>" in Path("page.html").read_text()
