"""Tables of policies, curves, and intervals on endings, probabilities and odds ratios."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from question_cases import (
    FAMILIES,
    LAW,
    PRACTICE,
    QUESTION,
    STEPS,
    WARD,
    always,
    assert_covered,
    burden,
    true_burdens,
    ward_model,
    ward_rows,
)
from scipy.stats import binomtest
from statsmodels.api import Logit

import cohorts
import linear
import mcesid
from mcesid import InputError, Logs
from mcesid.cli.main import main
from mcesid.evaluation.comparison import ratio_interval

POLICIES = {"none": 0, "most": 2, "usual": "logged"}
TRUTHS = {"none": always(0), "most": always(2), "usual": PRACTICE}
SIMULATION_ERROR = 0.3  # between two runs, as a share of an interval's width
WIDTH_ERROR = 0.25  # as a share, between two ways of finding an interval


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, seed):
    return ward_model(np.random.default_rng(seed), request.param)


def test_a_comparison_covers_the_values_differences_and_ratios(model):
    table = model.compare(POLICIES, baseline=1, **QUESTION)
    assert list(table.index) == list(POLICIES)
    usual = true_burdens(always(1))[-1]
    for name, row in table.iterrows():
        truth = true_burdens(TRUTHS[name])[-1]
        assert_covered(row.value, (row.lower, row.upper), truth)
        assert_covered(row.difference, (row.difference_lower, row.difference_upper), truth - usual)
        assert_covered(row.ratio, (row.ratio_lower, row.ratio_upper), truth / usual)
    alone = model.what_if(2, baseline=1, **QUESTION)
    ends = table.loc["most", ["difference_lower", "difference_upper"]].tolist()
    assert_allclose(ends, alone.difference_interval, atol=SIMULATION_ERROR * np.ptp(ends))


@pytest.mark.parametrize(
    ("baseline", "name"), [(None, "none"), ("most", "most"), ("logged", "usual")]
)
def test_the_baseline_may_be_one_of_the_policies(model, baseline, name):
    row = model.compare(POLICIES, baseline=baseline, **QUESTION).loc[name]
    assert row.iloc[3:].tolist() == pytest.approx([0, 0, 0, 1, 1, 1])


def test_fiellers_interval_holds_the_ratios_that_a_test_would_accept():
    values, covariance = np.array([3.0, 2.0]), np.array([[0.3, 0.1], [0.1, 0.2]])
    weights = np.array([[1, 0], [0, 1], [1, -1]])
    reaches = 1.96 * np.sqrt(np.diag(weights @ covariance @ weights.T))
    three = weights @ values
    for end in ratio_interval(three, three[:, None] + np.outer(reaches, [-1, 1])):
        contrast = np.array([1, -end])
        assert (contrast @ values) ** 2 == pytest.approx(1.96**2 * contrast @ covariance @ contrast)
    assert np.isnan(ratio_interval(three, three[:, None] + np.outer(3 * reaches, [-1, 1]))).all()


def test_a_comparison_without_logs_has_no_intervals():
    known = mcesid.DiscreteModel.from_matrix(LAW)
    table = known.compare({"none": 0, "most": 2}, **QUESTION)
    assert table.filter(regex="lower|upper").isna().all(axis=None)
    assert table.ratio["most"] == table.value["most"] / table.value["none"] < 1
    with pytest.raises(InputError, match="mapping from names"):
        known.compare([0, 1], **QUESTION)
    with pytest.raises(InputError, match="no reward"):
        known.compare({"none": 0})
    with pytest.raises(InputError, match="policy 'some' gives no action"):
        known.compare({"none": 0, "some": {0: 1}}, **QUESTION)


def test_a_gaussian_model_compares_and_has_a_curve(rng):
    model = mcesid.gaussian.fit(linear.logs_of(linear.run(rng, 400)), lags=2)
    policies = {"still": np.zeros((9, 1)), "pushed": np.full((9, 1), 0.5)}
    forecast = model.what_if(policies["pushed"], action_cost=2)
    assert model.compare(policies, action_cost=2).value["pushed"] == forecast.value
    shorter = model.what_if(policies["pushed"], action_cost=2, horizon=3)
    assert forecast.curve.value[3] == pytest.approx(shorter.value)
    assert forecast.curve.logged.isna().all()


def test_a_curve_is_the_forecast_at_each_horizon(model):
    forecast = model.what_if(2, reward=burden, horizon=20, discount=0.95)
    curve = forecast.curve
    assert curve.iloc[0].tolist() == [0, 0, 0, 0]
    assert curve.iloc[-1, :3].tolist() == pytest.approx([forecast.value, *forecast.interval])
    assert curve.value.is_monotonic_increasing
    for steps in (2, 13):
        shorter = model.what_if(2, reward=burden, horizon=steps, discount=0.95)
        width = np.ptp(shorter.interval)
        assert curve.value[steps] == pytest.approx(shorter.value, abs=SIMULATION_ERROR * width)
        assert curve.upper[steps] - curve.lower[steps] == pytest.approx(width, rel=WIDTH_ERROR)
    assert curve.logged.notna().tolist() == [True] * (STEPS + 1) + [False] * (20 - STEPS)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "reward", [None, lambda outcome: 1.0 * pd.notna(outcome)], ids=["learnt", "stated"]
)
def test_the_logs_curve_is_kaplan_and_meiers(rng, family, reward):
    rows = cohorts.cohort(rng, cohorts.has_no_memory, 800, 6)
    rows = rows[rows.month < rng.integers(2, 8, 800)[rows.person]]
    model = mcesid.fit(cohorts.cohort_logs(rows), family=family)
    risks = 1 - (1 - rows.groupby("month").deaths.mean()).cumprod()
    assert_allclose(model.what_if(1, reward=reward).curve.logged[1:], risks)


def test_a_function_that_has_changed_never_gives_a_curve_of_the_new_policy(model):
    dose = 0
    forecast = model.what_if(lambda illness: dose + 0 * illness, **QUESTION)
    expected = model.what_if(0, **QUESTION).curve
    dose = 2
    if model.family == "discrete":
        assert_allclose(forecast.curve, expected)
    else:
        with pytest.raises(InputError, match="has changed since"):
            _ = forecast.curve


def test_a_pickled_forecast_keeps_a_curve_that_was_read(model):
    forecast = model.what_if(0, **QUESTION)
    with pytest.raises(InputError, match="pickled"):
        _ = pickle.loads(pickle.dumps(forecast)).curve
    assert forecast.curve.equals(pickle.loads(pickle.dumps(forecast)).curve)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("ending", ["action", "state", "terminal"])
def test_the_endings_of_one_step_have_the_intervals_of_proportions(rng, family, ending):
    size, shares = 2000, {"died": 0.1, "left": 0.3}
    how = rng.choice([*shares, None], size, p=[*shares.values(), 0.6])
    first = pd.DataFrame({"episode": range(size), "state": "in", "how": None})
    rows, roles = first.assign(how=how), {"outcome": "how", "ending": "action"}
    if ending == "state":
        rows, roles = pd.concat([first, rows]), {"outcome": "how", "ending": "state"}
    if ending == "terminal":
        last = first.assign(state=pd.Series(how).fillna("in"), how=pd.Series(how))
        rows, roles = pd.concat([first, last]), {"outcome": "how"}
    logs = Logs.from_frame(rows, observation="state", **roles)
    forecast = mcesid.fit(logs, family=family).what_if(horizon=1)
    assert forecast.ending_intervals.index.equals(forecast.endings.index)
    for name in shares:
        wilson = binomtest(int((how == name).sum()), size).proportion_ci(method="wilson")
        ends = forecast.ending_intervals.loc[name].tolist()
        assert_allclose(ends, wilson, atol=WIDTH_ERROR * np.ptp(wilson))


def test_the_table_of_transitions_has_wilsons_intervals(rng, tmp_path):
    rows = ward_rows(rng, 300)
    model = mcesid.fit(Logs.from_frame(rows, **WARD))
    table = model.transition_table()
    assert_allclose(table.groupby(["state", "action"]).probability.sum(), 1, atol=0.004)
    reached = rows.assign(to=rows.groupby("patient").illness.shift(-1)).dropna()
    reached = reached.query("illness == 1 and dose == 2").to
    (row,) = table.query("state == 1 and action == 2 and next_state == 0").itertuples()
    assert row.times_logged == (reached == 0).sum()
    wilson = binomtest(int(row.times_logged), len(reached)).proportion_ci(method="wilson")
    assert_allclose([row.lower, row.upper], wilson, atol=1e-4)
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(mcesid.load(tmp_path / "model").transition_table(), table)
    with pytest.raises(InputError, match="needs logs"):
        mcesid.DiscreteModel.from_matrix(LAW).transition_table()


def test_odds_ratios_agree_with_a_logistic_regression(rng):
    rows = cohorts.cohort(rng, lambda ill, dose, **_: -2.5 + ill - 0.8 * dose, 4000, 6)
    model = mcesid.factored.fit(cohorts.cohort_logs(rows, reward=None), history=0)
    table = model.effects(intervals=True)
    assert table[model.effects().columns].equals(model.effects())
    fit = Logit(rows.deaths, rows[["ill", "dose"]].assign(constant=1.0)).fit(disp=False)
    of_death = table[~table.column.isin(["ill", "dose"])].set_index("input")
    for name in ("ill", "dose"):
        expected = fit.conf_int().loc[name]
        found = np.log(of_death.loc[name, ["lower", "upper"]].astype(float))
        assert_allclose(found, expected, atol=WIDTH_ERROR * np.ptp(expected))
        assert of_death.comparing[name] == "1 against 0"


@pytest.mark.slow
def test_the_commands_compare_and_give_a_curve(rng, tmp_path, monkeypatch, capsys):
    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    cohorts.cohort(rng, cohorts.has_no_memory, 1500, 4).to_csv("c.csv", index=False)
    Path("sick.csv").write_text("ill,dose\n0,0\n1,1\n")
    reading = "c.csv --episode person --step month --observation ill --action dose"
    reading += " --terminated died --ending action"
    run(f"fit {reading} --reward deaths -o m.mcesid")
    line = "compare m.mcesid --policy never=0 sick.csv --policy all=dose=1 --baseline never"
    answer = json.loads(run(f"{line} --json -o table.csv").out)
    table = pd.read_csv("table.csv")
    assert table.policy.tolist() == ["never", "sick", "all"]
    assert table.ratio.is_monotonic_decreasing
    assert [row["ratio"] for row in answer["policies"]] == pytest.approx(table.ratio)
    assert "beside never" in run(line).out
    assert "also an input" in run("compare m.mcesid --policy a=sick.csv -o sick.csv", 2).err
    assert "Two policies" in run("compare m.mcesid --policy a=0 a=1", 2).err

    answer = json.loads(run(f"what-if {reading} --policy 1 --reward 1.0 --curve --json").out)
    assert answer["curve"][1]["value"] == pytest.approx(1)
    (ending,) = answer["ending_intervals"]
    assert ending["lower"] < ending["probability"] < ending["upper"]


def test_curves_are_drawn_with_their_bands_beside_the_logs():
    model = ward_model(np.random.default_rng(0), "discrete", 200)
    forecasts = {"none": model.what_if(0, **QUESTION), "most": model.what_if(2, **QUESTION)}
    (axes,) = mcesid.plots.curves(forecasts).axes
    assert [line.get_label() for line in axes.lines] == ["none", "most", "the logs"]
    assert_allclose(axes.lines[1].get_ydata(), forecasts["most"].curve.value)
    assert len(axes.collections) == len(forecasts)
