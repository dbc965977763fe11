"""Logs at uneven times: visits with unseen steps between them, and a row for each change."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.linalg import matrix_power
from numpy.testing import assert_allclose
from question_cases import assert_covered, drawn
from scipy.optimize import approx_fprime, minimize
from scipy.special import softmax

import mcesid
from helpers import transitions
from mcesid import InputError, Logs
from mcesid.cli.main import main

EXACT = 1e-9
PRIOR_EFFECT = 2e-3  # on a probability
WIDTH_ERROR = 0.1  # as a share
LAW = np.array([[0.9, 0.08, 0.02], [0.1, 0.8, 0.1], [0, 0, 0]])  # the last state is terminal
VISITS = {"episode": "who", "step": "time", "observation": "grade"}
RISK = {"reward": lambda grade: grade == 2, "initial": 0, "horizon": 10}


@pytest.mark.parametrize("sparsity", [0, 0.6])
def test_the_expected_counts_are_the_derivatives_of_matrix_powers(core, team, rng, sparsity):
    states, actions, size = 6, 2, 30
    law = rng.random((states, actions, states)) * (
        rng.random((states, actions, states)) >= sparsity
    )
    law[np.arange(states), :, np.arange(states)] += 0.1
    law[-1] = 0
    rows, periods = rng.integers((states - 1) * actions, size=size), rng.integers(1, 7, size)
    order = np.lexsort((periods, rows))
    gaps = rows[order], periods[order], rng.integers(states, size=size), rng.random(size)

    def probabilities(law):
        each = zip(*gaps[:3], strict=True)
        return np.array([matrix_power(law[:, r % actions], k)[r // actions, s] for r, k, s in each])

    flat = law.reshape(-1, states)
    starts = np.append(0, (flat > 0).sum(axis=1).cumsum())
    found, expected = core.fill_gaps(actions, starts, flat.nonzero()[1], flat[flat > 0], gaps, team)
    assert_allclose(found, probabilities(law), atol=EXACT)
    direction, is_possible = rng.normal(size=law.shape), found > 0
    # The complex step gives a derivative with no cancellation.
    slopes = np.log(probabilities(law * np.exp(1e-20j * direction))[is_possible]).imag * 1e20
    assert expected @ direction[law > 0] == pytest.approx(gaps[3][is_possible] @ slopes)


def visits(rng, people=400, periods=24, laws=LAW[None]):
    """About a quarter of the periods have a visit. A death is always seen."""
    grade, frames = np.zeros(people, int), []
    drug = rng.integers(len(laws), size=people)
    is_alive = np.ones(people, bool)
    for time in range(periods + 1):
        is_seen = is_alive & ((rng.random(people) < 0.25) | (grade == 2) | (time % periods == 0))
        drug = np.where(is_seen, rng.integers(len(laws), size=people), drug)
        row = {"who": range(people), "time": time / 2, "grade": grade, "drug": drug}
        frames.append(pd.DataFrame(row)[is_seen])
        is_alive = is_alive & (grade < 2)
        grade = drawn(rng, laws[drug, grade])
    return pd.concat(frames).sort_values(["who", "time"], ignore_index=True)


@pytest.fixture(scope="module")
def rows(seed):
    return visits(np.random.default_rng(seed))


@pytest.fixture(scope="module")
def logs(rows):
    return Logs.from_frame(rows, **VISITS, period=0.5)


@pytest.fixture(scope="module")
def model(logs):
    return mcesid.fit(logs, terminal=2)


def risk(law):
    return 1 - matrix_power(law, 10)[0, :2].sum()


def test_the_fit_and_its_intervals_are_those_of_maximum_likelihood(rows, logs, model):
    following = rows.groupby("who").shift(-1).dropna()
    periods = (2 * (following.time - rows.time[following.index])).astype(int)
    gaps = rows.grade[following.index], periods, following.grade.astype(int)

    def law_of(logits):
        return np.vstack([softmax(np.c_[[0, 0], logits.reshape(2, 2)], axis=1), np.zeros(3)])

    def loss(logits):
        powers = np.array([matrix_power(law_of(logits), k) for k in range(periods.max() + 1)])
        return -np.log(powers[gaps[1], gaps[0], gaps[2]]).sum()

    best = minimize(loss, np.zeros(4), method="BFGS").x
    information = approx_fprime(best, lambda x: approx_fprime(x, loss, 1e-4), 1e-4)

    def width(figure):
        slopes = approx_fprime(best, lambda x: figure(law_of(x)), 1e-6)
        return 2 * 1.96 * np.sqrt(slopes @ np.linalg.solve(information, slopes))

    forecast = model.what_if(**RISK)
    assert forecast.value == pytest.approx(risk(law_of(best)), abs=PRIOR_EFFECT)
    assert np.ptp(forecast.interval) == pytest.approx(width(risk), rel=WIDTH_ERROR)
    assert_covered(forecast.value, forecast.interval, risk(LAW))
    (row,) = model.transition_table().query("state == 1 and next_state == 0").itertuples()
    assert row.probability == pytest.approx(law_of(best)[1, 0], abs=PRIOR_EFFECT)
    assert row.upper - row.lower == pytest.approx(width(lambda law: law[1, 0]), rel=WIDTH_ERROR)
    assert model.log_loss(logs) == pytest.approx(loss(best) / len(periods) / np.log(2), abs=0.01)


def test_a_saved_model_keeps_its_intervals(model, tmp_path):
    model.save(tmp_path / "model")
    for twin in (mcesid.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(twin.what_if(**RISK).interval, model.what_if(**RISK).interval, rtol=1e-6)
        assert twin.summary() == model.summary()
    assert "One step" in model.summary()


def test_other_logs_check_the_forecast(rng, model):
    other = Logs.from_frame(visits(rng, 100), **VISITS, period=0.5)
    checked, alone = (
        model.what_if(**RISK, logs=other),
        mcesid.fit(other, terminal=2).what_if(**RISK),
    )
    assert_allclose(checked.interval, alone.interval, atol=0.01)


def test_the_action_stays_in_force(rng):
    helped = np.array([[0.96, 0.03, 0.01], [0.3, 0.65, 0.05], [0, 0, 0]])
    rows = visits(rng, 1000, laws=np.array([LAW, helped]))
    model = mcesid.fit(Logs.from_frame(rows, **VISITS, action="drug", period=0.5), terminal=2)
    forecast = model.what_if(1, baseline=0, **RISK)
    assert_covered(forecast.difference, forecast.difference_interval, risk(helped) - risk(LAW))


@pytest.mark.filterwarnings("ignore:.*(thin evidence|rule of three)")
def test_many_states_with_and_without_a_support(rng):
    size, people = 60, 3000
    start, periods = rng.integers(size, size=people), rng.integers(1, 5, people)
    end = (start + rng.binomial(periods, 0.4)).clip(max=size - 1)
    rows = pd.DataFrame({"who": np.tile(range(people), 2), "grade": np.append(start, end)})
    logs = Logs.from_frame(rows.assign(time=np.append(0 * periods, periods)), **VISITS, period=1)
    question = {"reward": lambda grade, next_grade: next_grade - grade, "initial": 5, "horizon": 20}
    for support in ("auto", mcesid.Lattice(size, [0, 1])):
        forecast = mcesid.fit(logs, support=support, terminal=[]).what_if(**question)
        assert_covered(forecast.value, forecast.interval, 0.4 * 20)
    with pytest.raises(InputError, match="support cannot lead"):
        mcesid.fit(logs, support=mcesid.Lattice(size, [0, 2]), terminal=[])


@pytest.mark.parametrize(
    ("period", "times"),
    [
        ("1MS", pd.date_range("2020-01-01", periods=25, freq="MS")),
        ("2W", pd.date_range("2020-01-01", periods=25, freq="14D").strftime("%Y-%m-%d")),
        (pd.Timedelta(hours=6), pd.to_timedelta(6 * np.arange(25), unit="h")),
        ("3", 3 * np.arange(25)),
    ],
    ids=["months", "text", "durations", "a number as text"],
)
def test_every_kind_of_time_gives_the_same_model(rows, model, period, times):
    timed = rows.assign(time=times[(2 * rows.time).astype(int)])
    other = mcesid.fit(Logs.from_frame(timed, **VISITS, period=period), terminal=2)
    assert other.what_if(**RISK).value == pytest.approx(model.what_if(**RISK).value, abs=EXACT)


def test_visits_with_no_reading_are_passed_over(rows, model):
    blank = rows.query("time == 0").assign(time=0.2, grade=np.nan)
    other = mcesid.fit(Logs.from_frame(pd.concat([rows, blank]), **VISITS, period=0.5), terminal=2)
    assert other.what_if(**RISK).value == pytest.approx(model.what_if(**RISK).value, abs=EXACT)


CHANGES = pd.DataFrame(
    {
        "who": [0, 0, 0, 1, 1, 2, 2],
        "time": [0, 1.2, 1.4, 1.5, 2.6, 0, 4.2],
        "grade": list("abcbdca"),
        "over": [0, 0, 0, 0, 1, 0, 0],
    }
)


def paths(logs):
    return logs.to_frame().groupby("episode").observation.agg("".join).tolist()


def test_a_row_for_each_change_holds_until_the_next():
    assert paths(Logs.from_frame(CHANGES, **VISITS, period=1)) == ["aaccc", "bbd", "ccccc"]
    ended = Logs.from_frame(CHANGES, **VISITS, period=0.5, terminated="over")
    assert paths(ended) == ["aaacccccc", "bbbd", "c" * 9]
    assert ended.to_frame().terminated.sum() == 1


def test_a_last_row_that_changes_nothing_ends_the_follow_up():
    rows = pd.concat([CHANGES, CHANGES[2:3].assign(time=2.5)])
    assert paths(Logs.from_frame(rows, **VISITS, period=1, gaps="held"))[0] == "aac"


def test_regular_rows_are_read_as_they_are_with_a_period():
    rows = pd.DataFrame({"who": [0, 0, 0, 1, 1], "time": [0, 2, 4, 0, 2], "grade": list("abaab")})
    with_period, plain = Logs.from_frame(rows, **VISITS, period=2), Logs.from_frame(rows, **VISITS)
    assert transitions(with_period) == transitions(plain)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "period="),
        ({"period": 0}, "above 0"),
        ({"period": "soon"}, "above 0"),
        ({"period": "1D"}, "does not measure"),
        ({"period": 1e-7}, "longer period"),
        ({"period": 1e-9, "gaps": "held"}, "longer period"),
        ({"gaps": "unseen"}, "Give period"),
        ({"period": 1, "gaps": "split"}, "Omit it"),
        ({"period": 1, "reward": "drug"}, "what each period paid"),
        ({"period": 1, "step": []}, "Give step="),
    ],
    ids=str,
)
def test_bad_ways_to_read_uneven_rows_are_refused(rows, keywords, message):
    with pytest.raises(InputError, match=message):
        Logs.from_frame(rows, **VISITS | keywords)


@pytest.mark.parametrize("gap", [0.1, 0.8, 1.2, 1.4])
def test_a_period_that_would_distort_the_time_is_refused(rng, gap):
    rows = {"who": np.arange(50).repeat(4), "time": np.tile(gap * np.arange(4), 50)}
    rows["grade"] = rng.integers(2, size=200)
    with pytest.raises(InputError, match="too long for these visits"):
        mcesid.fit(Logs.from_frame(rows, **VISITS, period=1))


def test_what_needs_every_step_is_refused(rows, logs, model):
    for call in (
        lambda: mcesid.fit(logs, family="factored"),
        lambda: mcesid.cross_validate(logs, terminal=2),
        lambda: model.plan(reward=1),
        model.diagnose,
        lambda: model.what_if(**RISK, bootstrap=5),
        lambda: model.what_if(**RISK, baseline="logged").sensitivity(),
    ):
        with pytest.raises(InputError, match="uneven times"):
            call()
    ends_anywhere = rows.assign(over=~rows.who.duplicated(keep="last"))
    with pytest.raises(InputError, match="only by reaching a terminal state"):
        mcesid.fit(Logs.from_frame(ends_anywhere, **VISITS, period=0.5, terminated="over"))


@pytest.mark.slow
@pytest.mark.parametrize("period", ["0.5", "1MS"])
def test_the_commands_read_what_they_simulate(rows, tmp_path, monkeypatch, capsys, period):
    monkeypatch.chdir(tmp_path)
    months = pd.date_range("2020-01-01", periods=25, freq="MS")[(2 * rows.time).astype(int)]
    rows.assign(time=rows.time if period == "0.5" else months).to_csv("v.csv", index=False)
    roles = "--episode who --step time --observation grade --terminal 2"
    for line in (
        f"fit v.csv {roles} --period {period} --gaps unseen -o m.mcesid",
        "simulate m.mcesid --episodes 500 -o s.csv",
        "report m.mcesid --policy logged --reward 1.0",
    ):
        assert main(line.split()) == 0, capsys.readouterr().err
    model = mcesid.load("m.mcesid")
    entropy = model.log_loss(model.simulate(episodes=500))
    assert model.log_loss(model.read_logs("s.csv")) == pytest.approx(entropy)
