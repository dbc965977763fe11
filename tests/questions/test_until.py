"""Episodes that stop on reaching some states, and horizons with no end."""

import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from question_cases import (
    ILLNESS,
    LAW,
    PRACTICE,
    START,
    WARD,
    always,
    assert_covered,
    burden,
    ward_model,
    ward_rows,
)

import linear
import mcesid
from mcesid import DiscreteModel, InputError, Logs
from mcesid.cli.main import main
from mcesid.tabular.evaluation import value_passes

EXACT = 1e-7
WORST = 3
pytestmark = pytest.mark.filterwarnings("ignore:.*beyond what the logs show")


@pytest.fixture(scope="module", params=["discrete", "factored"])
def model(request, seed):
    return ward_model(np.random.default_rng(seed), request.param)


def chain(policy):
    return np.einsum("sa,san->sn", policy, LAW)


def passage_times(policy):
    return np.append(
        np.linalg.solve(np.eye(WORST) - chain(policy)[:WORST, :WORST], np.ones(WORST)), 0
    )


@pytest.mark.parametrize(
    "until",
    [WORST, [WORST], {"illness": WORST}, lambda illness: illness >= WORST],
    ids=["a label", "a list", "a mapping", "a function"],
)
def test_a_mean_first_passage_time(model, until):
    forecast = model.what_if(0, reward=1, until=until, horizon=math.inf)
    assert_covered(forecast.value, forecast.interval, START @ passage_times(always(0)))
    assert forecast.unfinished == 0
    assert forecast.endings.tolist() == pytest.approx([1])
    assert "infinite" in forecast.summary()


def test_a_finite_horizon_gives_the_risk_of_a_first_arrival(model):
    moves = chain(PRACTICE)[:WORST, :WORST]
    truth = 1 - np.linalg.matrix_power(moves, 4)[1].sum()
    of_state = pd.DataFrame({"illness": [WORST], "reward": [1]})
    for reward in (lambda illness: illness == WORST, of_state):
        forecast = model.what_if("logged", reward=reward, until=WORST, initial=1, horizon=4)
        assert_covered(forecast.value, forecast.interval, truth)
    (interval,) = forecast.ending_intervals.to_numpy()
    assert_covered(forecast.endings.iloc[0], interval, truth)


def test_an_endless_discounted_difference(model):
    def truth(policy):
        return START @ np.linalg.solve(np.eye(4) - 0.8 * chain(policy), chain(policy) @ ILLNESS)

    forecast = model.what_if(2, baseline="logged", reward=burden, discount=0.8, horizon=math.inf)
    assert_covered(
        forecast.difference, forecast.difference_interval, truth(always(2)) - truth(PRACTICE)
    )
    assert forecast.unfinished == 1
    for read in (
        lambda: forecast.curve,
        forecast.marginal,
        lambda: mcesid.plots.forecast(forecast),
    ):
        with pytest.raises(InputError, match="no figures by step"):
            read()
    assert pickle.loads(pickle.dumps(forecast)).summary() == forecast.summary()


@pytest.mark.parametrize("is_iterated", [False, True])
@pytest.mark.parametrize(("discount", "until"), [(0.9, None), (1, WORST), (0.9, WORST)])
def test_the_solution_is_the_limit_of_long_horizons(rng, monkeypatch, is_iterated, discount, until):
    if is_iterated:
        monkeypatch.setattr(value_passes, "_MOST_FACTORISED", 0)
    model = ward_model(rng, "discrete", 300)
    question = {"baseline": "logged", "reward": burden, "discount": discount, "until": until}
    solved, long = (model.what_if(0, **question, horizon=steps) for steps in (math.inf, 1500))
    for name in (
        "value",
        "model_value",
        "interval",
        "difference_interval",
        "endings",
        "unfinished",
    ):
        assert_allclose(getattr(solved, name), getattr(long, name), rtol=EXACT, atol=EXACT)


def test_a_passage_of_a_trillion_steps_is_solved():
    rate = 1e-12
    model = DiscreteModel.from_matrix(np.array([[[1 - rate, rate]], [[1, 0]]]), initial=0)
    assert model.what_if(reward=1, until=1, horizon=math.inf).value == pytest.approx(1 / rate)


def test_a_state_that_never_ends_matters_only_if_it_can_be_reached():
    law = np.array([[0.5, 0.5, 0], [0, 1, 0], [0, 0, 1]])[:, None]
    question = {"reward": 1, "until": 1, "horizon": math.inf}
    assert DiscreteModel.from_matrix(law).what_if(initial=0, **question).value == pytest.approx(2)
    with pytest.raises(InputError, match=r"does not converge.*state 2"):
        DiscreteModel.from_matrix(law).what_if(**question)


def test_an_infinite_horizon_that_does_not_converge_is_refused(model):
    with pytest.raises(InputError, match="does not converge"):
        model.what_if(0, reward=1, horizon=math.inf)
    with pytest.raises(InputError, match="does not converge"):
        model.what_if(0, reward=1, horizon=math.inf, until=lambda illness: illness > 9)
    with pytest.raises(InputError, match=r"var(y|ies)"):
        model.what_if(np.stack([PRACTICE] * 3), reward=1, horizon=math.inf, discount=0.5)


def test_a_gaussian_model_refuses_both(rng):
    model = mcesid.gaussian.fit(linear.logs_of(linear.run(rng, 100)), lags=1)
    with pytest.raises(InputError, match="finite horizon"):
        model.what_if("logged", horizon=math.inf)
    with pytest.raises(InputError, match="applies only to"):
        model.what_if("logged", until=1)


def test_the_logs_curve_stops_at_the_first_arrival(rng):
    rows = ward_rows(rng, 200)
    model = mcesid.fit(Logs.from_frame(rows, **WARD))
    has_arrived = (rows.illness == WORST).groupby(rows.patient).cummax()
    expected = (~has_arrived).groupby(rows.day).mean()[:-1].cumsum()
    assert_allclose(
        model.what_if("logged", reward=1, until=WORST, horizon=5).curve.logged[1:], expected
    )


def test_the_command_takes_until_and_inf(rng, tmp_path, capsys):
    ward_rows(rng, 300).to_csv(tmp_path / "w.csv", index=False)
    roles = " ".join(f"--{role} {column}" for role, column in WARD.items())
    flags = f"{tmp_path / 'w.csv'} {roles} --policy 0 --reward 1.0 --horizon inf"
    for until in ("3", "illness=3"):
        assert main(f"what-if {flags} --until {until} --json".split()) == 0
        answer = json.loads(capsys.readouterr().out)
        assert_covered(answer["value"], answer["interval"], START @ passage_times(always(0)))
        assert answer["horizon"] is None
    assert main(f"report {flags} --until 3 -o {tmp_path / 'page.html'}".split()) == 0
    assert "infinite" in (tmp_path / "page.html").read_text()
