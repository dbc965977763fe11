"""Policies that read the usual action, set only some columns, or look far back."""

import numpy as np
import pytest
from question_cases import (
    DOSES,
    FAMILIES,
    PRACTICE,
    QUESTION,
    STEPS,
    WARD,
    assert_covered,
    true_burdens,
    ward_model,
    ward_rows,
)

import mcesid
from mcesid import InputError, Logs

ONE_MORE = np.eye(DOSES)[[1, 2, 2]]  # [usual, taken]


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, seed):
    return ward_model(np.random.default_rng(seed), request.param)


@pytest.mark.parametrize(
    "policy",
    [
        lambda row: np.minimum(row["dose"] + 1, 2),
        lambda dose: min(dose + 1, 2),
        lambda dose: ONE_MORE[dose],
    ],
    ids=["a row", "a column", "probabilities"],
)
def test_one_more_dose_than_usual(model, policy):
    forecast = model.what_if(policy, baseline="logged", **QUESTION)
    truth = true_burdens(PRACTICE @ ONE_MORE)[-1] - true_burdens(PRACTICE)[-1]
    assert_covered(forecast.difference, forecast.difference_interval, truth)
    assert forecast.difference_interval[1] < 0


def test_the_usual_action_may_first_be_read_at_a_later_step(model):
    forecast = model.what_if(lambda row: 0 if row["step"] < 2 else row["dose"], **QUESTION)
    policy = [np.eye(DOSES)[[0] * len(PRACTICE)]] * 2 + [PRACTICE] * (STEPS - 2)
    assert_covered(forecast.value, forecast.interval, true_burdens(policy)[-1])


@pytest.mark.parametrize("varies", [False, True])
def test_keeping_the_usual_action_is_current_practice(model, varies):
    policy = (lambda row: row["dose"] + 0 * row["step"]) if varies else (lambda dose: dose)
    forecast = model.what_if(policy, baseline="logged", **QUESTION)
    assert forecast.difference_interval == pytest.approx((0, 0), abs=1e-6)


def test_the_interval_counts_the_error_in_current_practice(model):
    """The share of the first steps that are turned to a dose of 2 is a proportion of patients."""
    forecast = model.what_if(
        lambda dose: np.where(dose == 0, 2, 0), reward=lambda dose: 1.0 * (dose == 2), horizon=1
    )
    of_one_step = 2 * 1.96 * np.sqrt(forecast.value * (1 - forecast.value) / 1500)
    assert of_one_step / np.sqrt(STEPS) < np.ptp(forecast.interval) < of_one_step * 1.1


def test_a_loop_over_the_row_does_not_meet_the_action(model):
    forecast = model.what_if(lambda row: len(list(row)) - 3 + 0 * row["illness"], **QUESTION)
    assert forecast.value == pytest.approx(model.what_if(0, **QUESTION).value)


def test_a_known_model_has_no_usual_action():
    model = mcesid.DiscreteModel.from_matrix(np.full((2, 2, 2), 0.5))
    with pytest.raises(InputError, match="no logged policy"):
        model.what_if(lambda action: 1 - action, reward=1)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "policy",
    [{"dose": 2}, lambda row: {"dose": 2}, lambda illness: {"dose": 2 + 0 * illness}],
    ids=["a mapping", "a row", "a column"],
)
def test_one_action_column_is_set_and_the_other_is_left(rng, family, policy):
    rows = ward_rows(rng, 2500)
    rows["visit"] = np.where(rng.random(len(rows)) < 0.1 + 0.8 * (rows.illness > 1), "yes", "no")
    logs = Logs.from_frame(rows, **WARD | {"action": ["dose", "visit"]})
    simulated = mcesid.fit(logs, family=family).simulate(policy, episodes=2000).to_frame()
    simulated = simulated.dropna(subset="action")
    dose, visit = np.transpose(simulated.action.tolist())
    assert set(dose) == {"2"}
    shares = (visit == "yes") @ np.eye(2)[1 * (simulated.observation > 1)]
    shares /= np.bincount(simulated.observation > 1)
    assert shares == pytest.approx([0.1, 0.9], abs=0.05)


def test_a_real_valued_dose_is_raised_to_a_floor(rng):
    rows = ward_rows(rng, 1000)
    rows["dose"] = rng.random(len(rows))
    rows["reward"] = 2 * rows.dose + 0.1 * rng.normal(size=len(rows))
    model = mcesid.fit(Logs.from_frame(rows, **WARD, reward="reward"))
    forecast = model.what_if(lambda dose: np.maximum(dose, 0.5), horizon=1)
    assert forecast.value == pytest.approx(2 * 0.625, abs=0.04)


def test_one_number_is_paid_for_each_step(model):
    assert model.what_if("logged", reward=2.5, horizon=4).value == pytest.approx(10)
    with pytest.raises(InputError, match="finite"):
        model.what_if("logged", reward=np.nan)


def test_a_factored_row_reaches_back_any_distance(rng):
    rows = ward_rows(rng, 300, steps=8)
    rows["over"] = (rng.random(len(rows)) < 0.1) & (rows.day > 0)
    rows = rows[rows.groupby("patient").over.cumsum() - rows.over == 0]
    model = mcesid.factored.fit(Logs.from_frame(rows, **WARD, terminated="over"), history=0)
    names = [
        f"{column}[{kind}]"
        for column in ("dose", "illness")
        for kind in ("-3", "total", "since", "first")
    ]
    for name in names:
        column, kind = name[:-1].split("[")

        def policy(row, name=name):
            if np.max(row["step"]) < 4:
                return row["dose"]
            return np.nan_to_num(row[name]).astype(int) % DOSES

        simulated = model.simulate(policy, horizon=8, episodes=40).to_frame()
        simulated = simulated.rename(columns={"observation": "illness", "action": "dose"})
        for _, episode in simulated.dropna(subset="dose").groupby("episode"):
            values, doses = episode[column].to_numpy(int), episode.dose.to_numpy(int)
            for step in range(4, len(values)):
                known = values[: step + (column == "illness")]
                since = np.append(known[::-1] != known[-1], True).argmax() - 1
                expected = {"-3": values[step - 3], "total": values[:step].sum()}
                expected |= {"since": since, "first": values[0]}
                assert doses[step] == expected[kind] % DOSES


def test_a_reward_reads_a_total_in_simulated_and_logged_episodes(rng):
    rows = ward_rows(rng, 300)
    model = mcesid.fit(Logs.from_frame(rows, **WARD), family="factored")
    forecast = model.what_if(
        "logged", reward=lambda row: row["dose[total]"] * (row["step"] == 4), horizon=STEPS
    )
    assert forecast.value == pytest.approx(rows[rows.day < 4].dose.sum() / 300)
