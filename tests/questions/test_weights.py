"""A survey weight or a count for each whole episode."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from question_cases import (
    FAMILIES,
    QUESTION,
    WARD,
    always,
    assert_covered,
    true_burdens,
    ward_rows,
)

import mcesid
from mcesid import InputError, Logs
from mcesid.cli.main import main

SAME = 1e-6
WIDTH_ERROR = 0.4  # as a share, where 20 groups stand in for the episodes


@pytest.fixture(scope="module")
def survey(seed):
    """Those who are at first well are sampled at a tenth of the rate."""
    rng = np.random.default_rng(seed)
    rows = ward_rows(rng, 3000)
    rows["w"] = np.where(rows.groupby("patient").illness.transform("first") < 2, 10, 1)
    return rows[rng.random(3000)[rows.patient] < 1 / rows.w]


def forecast_of(rows, family="discrete", **keywords):
    return mcesid.fit(Logs.from_frame(rows, **WARD, **keywords), family=family).what_if(
        2, **QUESTION
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_give_the_populations_answer_at_any_scale(survey, family):
    forecast, truth = forecast_of(survey, family, weights="w"), true_burdens(always(2))[-1]
    assert_covered(forecast.value, forecast.interval, truth)
    assert forecast_of(survey, family).interval[0] > truth
    scaled = forecast_of(survey.assign(w=survey.w * 1234.5), family, weights="w")
    assert_allclose(scaled.interval, forecast.interval, rtol=SAME)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_interval_of_a_first_step_is_that_of_a_weighted_mean(survey, family):
    model = mcesid.fit(Logs.from_frame(survey, **WARD, weights="w"), family=family)
    forecast = model.what_if("logged", reward=lambda illness: 1.0 * (illness == 0), horizon=1)
    firsts = survey.query("day == 0")
    shares, is_well = firsts.w / firsts.w.sum(), firsts.illness == 0
    error = np.linalg.norm(shares * (is_well - shares @ is_well))
    assert forecast.value == pytest.approx(shares @ is_well, abs=SAME)
    assert np.ptp(forecast.interval) == pytest.approx(2 * 1.96 * error, rel=0.05)


def test_equal_weights_are_no_weights_and_0_drops_an_episode(survey):
    halved = survey.assign(w=7 * (survey.patient % 2))
    plain = forecast_of(halved.query("w > 0"))
    assert_allclose(forecast_of(halved, weights="w").interval, plain.interval, rtol=SAME)


def test_logs_count_their_episodes_and_split_them_whole(survey):
    logs, plain = Logs.from_frame(survey, **WARD, weights="w"), Logs.from_frame(survey, **WARD)
    assert repr(logs) == repr(plain)
    for part, plain_part in zip(logs.split(), plain.split(), strict=True):
        assert part.episodes == plain_part.episodes
        assert part.to_frame().weight.max() / part.to_frame().weight.min() == pytest.approx(10)
    assert mcesid.fit(logs).diagnose().warnings == []


def test_a_weight_need_be_written_only_once(survey):
    once = survey.assign(w=survey.w.where(survey.day == 0))
    assert forecast_of(once, weights="w").value == forecast_of(survey, weights="w").value


def test_saved_and_reduced_logs_keep_the_weights(survey, tmp_path):
    model = mcesid.fit(Logs.from_frame(survey, **WARD, weights="w"))
    model.save(tmp_path / "model")
    (tmp_path / "parts").mkdir()
    for index, rows in enumerate(np.array_split(np.arange(len(survey)), 3)):
        scaled = survey.iloc[rows].eval("w = w * 1e6")
        scaled.to_parquet(tmp_path / "parts" / f"{index}.parquet")
    reduced = mcesid.fit(mcesid.reduce_logs(tmp_path / "parts", **WARD, weights="w"))
    forecast = model.what_if(2, **QUESTION)
    for other in (mcesid.load(tmp_path / "model"), reduced):
        answer = other.what_if(2, **QUESTION)
        assert answer.value == pytest.approx(forecast.value, abs=0.05 * np.ptp(forecast.interval))
        assert np.ptp(answer.interval) == pytest.approx(np.ptp(forecast.interval), rel=WIDTH_ERROR)


@pytest.mark.slow
def test_a_bootstrap_resamples_weighted_episodes(survey):
    model = mcesid.fit(Logs.from_frame(survey, **WARD, weights="w"))
    plain, widened = (model.what_if(2, **QUESTION, bootstrap=count) for count in (0, 60))
    assert np.ptp(widened.interval) == pytest.approx(np.ptp(plain.interval), rel=WIDTH_ERROR)


def test_a_count_is_so_many_episodes_alike(rng):
    rows = ward_rows(rng, 3000).query("day < 3")
    as_text = rows.drop(columns="patient").astype(str).fillna("").agg(",".join, axis=1)
    histories = as_text.groupby(rows.patient).agg(";".join)
    counts = histories.map(histories.value_counts())[~histories.duplicated()]
    counted = rows.assign(n=rows.patient.map(counts)).dropna(subset="n")
    assert len(counted) < len(rows) / 2
    plain = forecast_of(rows)
    width = np.ptp(plain.interval)
    assert_allclose(forecast_of(counted, count="n").interval, plain.interval, atol=0.05 * width)
    many = forecast_of(counted.assign(n=counted.n * 10**6), count="n")
    assert np.ptp(many.interval) * 1000 == pytest.approx(width, rel=WIDTH_ERROR)


@pytest.mark.parametrize("by_parts", [False, True])
@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (lambda rows: -rows.w, r"weight (is negative|in .* is -)"),
        (lambda rows: rows.w + (rows.day == 3), "changes within the episode"),
        (lambda rows: rows.w.where(rows.patient != rows.patient.max()), "is empty"),
        (lambda rows: 0 * rows.w, "count"),
    ],
    ids=["negative", "changing", "empty", "all 0"],
)
def test_bad_weights_are_refused(survey, tmp_path, by_parts, weight, message):
    survey.assign(w=weight).to_parquet(tmp_path / "logs.parquet")
    read = mcesid.reduce_logs if by_parts else mcesid.read_logs
    with pytest.raises(InputError, match=message):
        read(tmp_path / "logs.parquet", **WARD, weights="w")


def test_the_commands_take_weights(survey, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    survey.to_csv("s.csv", index=False)
    roles = " ".join(f"--{role} {column}" for role, column in WARD.items())
    assert main(f"fit s.csv {roles} --weights w -o m.mcesid".split()) == 0
    assert "effective numbers" in capsys.readouterr().out
    assert main(["simulate", "m.mcesid", "-o", "simulated.csv"]) == 0
    assert main(["score", "m.mcesid", "simulated.csv"]) == 0
