"""What every model does, whatever its family."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from family_cases import CASES, STEPS

import mcesid
from helpers import STANDARD_ERRORS, without_logs
from mcesid import InputError, plots
from mcesid.cli.main import main
from mcesid.reports.sections import as_json

SAME = 1e-9
HELD_OUT_BITS = 0.15  # by which the loss on new logs of this size may differ
# Keywords of what_if, and the families that take them.
FAMILY_KEYWORDS = [
    ({"bootstrap": 20}, ["discrete"]),
    ({"episodes": 100}, ["factored"]),
    ({"given": {"site": "north"}}, ["factored"]),
    ({"otherwise": "logged"}, ["discrete", "factored"]),
    ({"action_cost": 2}, ["gaussian"]),
    ({"reference": 1}, ["gaussian"]),
]


@pytest.fixture(scope="module", params=CASES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def case(family, seed):
    return CASES[family](np.random.default_rng(seed))


@pytest.fixture(scope="module")
def other_logs(family, seed):
    return CASES[family](np.random.default_rng(seed + 1)).logs


@pytest.fixture(scope="module")
def model(case):
    return mcesid.fit(case.logs)


@pytest.fixture(scope="module")
def forecast(case, model):
    return case.ask(model)


def standard_error(interval):
    return np.ptp(interval) / (2 * 1.96)


def test_the_fit_chooses_the_family_and_says_why(family, model):
    assert isinstance(model, mcesid.Model)
    assert model.family == family
    assert f"{family}, since" in model.summary().lower()
    assert model.report.converged


def test_a_forecast_has_an_interval_by_default_and_is_near_the_truth(case, forecast):
    assert isinstance(forecast, mcesid.Forecast)
    answers = [
        (forecast.value, forecast.interval, case.true_value),
        (forecast.difference, forecast.difference_interval, case.true_difference),
    ]
    for estimate, interval, truth in answers:
        assert interval[0] < estimate < interval[1]
        assert abs(estimate - truth) < STANDARD_ERRORS * standard_error(interval)
        assert standard_error(interval) < 0.1 * abs(truth)


def test_a_forecast_has_the_same_members(forecast):
    assert isinstance(forecast.warnings, list)
    assert isinstance(forecast.evidence, pd.DataFrame)
    assert len(forecast.marginal()) == STEPS + 1
    assert forecast.endings.sum() + forecast.unfinished == pytest.approx(1)
    assert forecast.model_value == pytest.approx(forecast.value, rel=0.1)
    assert "95% interval" in forecast.summary()


def test_the_remembered_logs_are_the_default(case, model, forecast):
    given = case.ask(model, logs=case.logs)
    assert (given.value, *given.interval) == pytest.approx(
        (forecast.value, *forecast.interval), abs=SAME
    )
    pd.testing.assert_frame_equal(model.diagnose().table, model.diagnose(case.logs).table)


def test_a_policy_does_not_differ_from_itself(case, model):
    same = case.ask(model, baseline=case.policy)
    assert (same.difference, *same.difference_interval) == pytest.approx((0, 0, 0), abs=SAME)


def test_a_forecast_does_not_depend_on_the_threads(case, model):
    single, several = (case.ask(model, threads=threads) for threads in (1, 3))
    assert (single.value, *single.interval) == pytest.approx(
        (several.value, *several.interval), abs=SAME
    )


def test_a_discount_of_zero_counts_only_the_first_step(case, model):
    model = without_logs(model)
    first = case.ask(model, horizon=1)
    tolerance = STANDARD_ERRORS * getattr(first, "monte_carlo_error", 0) + SAME
    assert case.ask(model, discount=0).value == pytest.approx(first.value, abs=tolerance)


def test_the_loss_on_new_logs_is_near_the_training_loss(case, model, other_logs):
    assert model.log_loss(case.logs) == pytest.approx(model.report.log_loss, abs=1e-6)
    assert model.log_loss(other_logs) == pytest.approx(model.report.log_loss, abs=HELD_OUT_BITS)


def test_simulated_logs_are_seeded_and_are_predicted_as_well_as_real_ones(model):
    first, again, other = (
        model.simulate("logged", horizon=9, episodes=300, seed=seed) for seed in (1, 1, 2)
    )
    assert (first.n_episodes, first.n_transitions) == (300, 2700)
    assert first.to_frame().equals(again.to_frame())
    assert not first.to_frame().equals(other.to_frame())
    assert model.log_loss(first) == pytest.approx(model.report.log_loss, abs=HELD_OUT_BITS)


def test_a_diagnosis_is_of_one_type(model):
    diagnosis = model.diagnose()
    assert isinstance(diagnosis, mcesid.Diagnosis)
    assert len(diagnosis.table) > 0
    assert isinstance(diagnosis.warnings, list)
    assert isinstance(diagnosis.steps, pd.DataFrame)


def test_every_result_shows_as_text_as_a_table_and_as_json(model, forecast):
    for result in (model, forecast, model.diagnose()):
        assert result.summary().count("\n") > 2
        assert "<table" in result._repr_html_()
        assert json.loads(json.dumps(as_json(result._sections()), allow_nan=False))


def test_a_file_and_a_pickle_give_the_same_model(case, model, forecast, other_logs, tmp_path):
    model.save(tmp_path / "model.mcesid")
    for twin in (mcesid.load(tmp_path / "model.mcesid"), pickle.loads(pickle.dumps(model))):
        assert type(twin) is type(model)
        assert twin.summary() == model.summary()
        assert twin.log_loss(other_logs) == model.log_loss(other_logs)
        again = case.ask(twin, logs=case.logs)
        assert (again.value, *again.interval) == pytest.approx(
            (forecast.value, *forecast.interval), abs=SAME
        )


def test_a_pickled_answer_is_whole_and_holds_no_logs(case, model):
    for answer in (case.ask(model), model.diagnose()):
        content = pickle.dumps(answer)
        assert pickle.loads(content).summary() == answer.summary()
        assert b"mcesid.logs.episodes" not in content
        assert b"mcesid.logs.transitions" not in content


def test_a_copy_still_has_an_interval(case, model, forecast):
    assert case.ask(copy.deepcopy(model)).interval == forecast.interval


@pytest.mark.parametrize(("keywords", "takers"), FAMILY_KEYWORDS, ids=str)
def test_only_its_families_take_a_keyword(family, case, model, keywords, takers):
    if family in takers:
        assert np.isfinite(case.ask(model, **keywords).value)
        return
    with pytest.raises(InputError, match=f"(?i)applies only to a {takers[0]}.* is {family}"):
        case.ask(model, **keywords)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": -1}, "horizon"),
        ({"horizon": 10**12}, "past the limit"),
        ({"discount": 1.5}, "discount"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
        ({"logs": "fleet.csv"}, "Logs"),
    ],
    ids=str,
)
def test_a_bad_question_is_refused_in_the_same_words(case, model, changes, message):
    with pytest.raises(InputError, match=message):
        case.ask(model, **changes)


@pytest.mark.slow
def test_cross_validation_compares_with_simpler_methods(case, model):
    table = mcesid.cross_validate(case.logs, folds=2)
    assert table.index[0] == "mcesid"
    assert len(table) == 3
    assert table.log_loss.iloc[0] == pytest.approx(model.report.log_loss, abs=HELD_OUT_BITS)


@pytest.mark.slow
def test_the_figures_and_the_page_take_any_family(model, forecast, tmp_path):
    assert plots.forecast(forecast).axes[0].lines
    plots.report(model, tmp_path / "page.html", forecast=forecast)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("What if?", "Is the state enough?", "95% interval"))


@pytest.mark.slow
def test_a_command_answers_from_a_log_as_from_its_model(case, tmp_path, monkeypatch, capsys):
    def answer(*words):
        assert main([*words, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    case.rows.to_csv("logs.csv", index=False)
    columns = [word for role, name in case.columns.items() for word in (f"--{role}", name)]
    question = ["--policy", "logged", "--horizon", "3"]
    if "reward" in case.objective:
        pd.DataFrame({"wear": [3], "cost": [5]}).to_csv("cost.csv", index=False)
        question += ["--reward", "cost.csv"]
    answer("fit", "logs.csv", *columns, "-o", "model.mcesid")

    direct = answer("what-if", "logs.csv", *columns, *question)
    assert direct["interval"][0] < direct["value"] < direct["interval"][1]
    assert direct == answer("what-if", "model.mcesid", "--logs", "logs.csv", *question)
    assert answer("diagnose", "logs.csv", *columns) == answer(
        "diagnose", "model.mcesid", "logs.csv"
    )
    assert answer("report", "logs.csv", *columns, *question)["output"] == "logs.html"
