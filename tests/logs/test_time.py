"""The step column: its order, its period, and its gaps."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import mcesid
from helpers import INPUTS, facts, transitions, written
from mcesid import InputError, Logs, McesidWarning

MONTHS = {"episode": "id", "step": "m", "observation": "state"}


def months(name, **options):
    return mcesid.read_logs(INPUTS / f"months_{name}.csv", **MONTHS, **options)


@pytest.mark.parametrize(
    ("name", "pattern"), [("named", "%b-%y"), ("dotted", "%m.%Y"), ("packed", "%Y%m")]
)
def test_months_in_another_format_name_step_format(name, pattern, tmp_path):
    with pytest.warns(McesidWarning) as warned:
        months(name)
    assert "step_format=" in str(warned[0].message)
    assert facts(months(name, step_format=pattern)) == facts(months("clean"))
    frame = pd.read_csv(INPUTS / f"months_{name}.csv", dtype={"m": str})
    reduced = mcesid.reduce_logs(written(frame, tmp_path, 5), **MONTHS, step_format=pattern)
    assert facts(reduced) == facts(months("clean"))


def test_a_cell_that_the_format_does_not_fit_is_named():
    with pytest.raises(InputError, match=r"'Jan-21' in line 2.*'%m.%Y'"):
        months("named", step_format="%m.%Y")


def test_months_of_unequal_seconds_have_a_period():
    assert facts(months("unix")) == facts(months("clean"))


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("months_gap", MONTHS),
        ("dropout", {"step": "time", "observation": ["level", "flow"], "action": "valve"}),
    ],
)
def test_a_gap_in_times_is_counted_and_can_be_split(name, columns):
    read = partial(mcesid.read_logs, INPUTS / f"{name}.csv", **columns)
    joined, split = read(gaps="join"), read(gaps="split")
    gaps = joined.n_transitions - split.n_transitions
    with pytest.warns(
        McesidWarning, match=f' {gaps} gaps? in.*follows.*step .*gaps="split"'
    ) as warned:
        assert read().n_transitions == joined.n_transitions
    assert (len(warned), gaps > 0) == (1, True)


@pytest.mark.parametrize(("name", "step"), [("waves", "year"), ("waves_dates", "date")])
def test_uneven_waves_are_all_kept(name, step):
    frame, columns = pd.read_csv(INPUTS / f"{name}.csv"), MONTHS | {"step": step}
    with pytest.warns(McesidWarning, match="uneven.*counts visits and not time"):
        logs = mcesid.read_logs(INPUTS / f"{name}.csv", **columns)
    assert logs.n_transitions == len(frame) - frame.id.nunique()
    assert facts(Logs.from_frame(frame, gaps="split", **columns)) == facts(logs)


def test_whole_numbers_can_be_joined_across_a_gap():
    frame = {"t": [0, 2, 4, 10, 12], "s": range(5)}
    with pytest.warns(McesidWarning, match="split at 1 gap.*step 4.*usual step is 2"):
        assert Logs.from_frame(frame, observation="s", step="t").to_frame().step.tolist() == [
            0,
            1,
            2,
            5,
            6,
        ]
    assert Logs.from_frame(frame, observation="s", step="t", gaps="join").n_transitions == 4


def test_a_clock_that_jitters_draws_no_warning(rng):
    frame = {"t": np.arange(500) * 0.1 + rng.uniform(-0.003, 0.003, 500), "y": rng.normal(size=500)}
    assert Logs.from_frame(frame, observation="y", step="t").n_transitions == 499


def test_tied_times_keep_the_files_order():
    with pytest.warns(McesidWarning) as warned:
        logs = mcesid.read_logs(INPUTS / "ties.csv", episode="id", step="time", observation="state")
    assert "2 rows have the same time as the next, the first in episode 1" in str(warned[0].message)
    assert set(transitions(logs)) == {("opened", 0, "assigned"), ("assigned", 0, "closed")}


def test_a_panel_with_no_episode_column_is_refused():
    with pytest.raises(InputError, match="tells their episodes apart"):
        mcesid.read_logs(INPUTS / "months_clean.csv", step="m", observation="state")


def test_numbered_visits():
    read = partial(
        mcesid.read_logs, INPUTS / "visits.csv", episode="id", observation="state", action="act"
    )
    assert facts(read(step="visit")) == facts(read(step="t"))


@pytest.mark.parametrize(
    "form", ["two columns", "two columns in words", "categories", "periods", "V1 to V12"]
)
def test_other_forms_of_step(rng, tmp_path, form):
    frame = pd.read_csv(INPUTS / "months_clean.csv", parse_dates=["m"])
    names, options = frame.m.dt.strftime("%b %y"), {}
    frame["year"], step = frame.m.dt.year, ["year", "m"] if form.startswith("two") else "m"
    if form == "two columns in words":
        options["step_format"] = "%Y %B"
    frame["m"] = {
        "two columns": frame.m.dt.month,
        "two columns in words": frame.m.dt.month_name(),
        "categories": pd.Categorical(names, names.unique(), ordered=True),
        "periods": frame.m.dt.to_period("M"),
        "V1 to V12": "V" + frame.groupby("id").cumcount().astype(str),
    }[form]
    columns, expected = MONTHS | options | {"step": step}, facts(months("clean"))
    assert facts(Logs.from_frame(frame.sample(frac=1, random_state=rng), **columns)) == expected
    assert facts(mcesid.reduce_logs(written(frame, tmp_path, 7), **columns)) == expected
