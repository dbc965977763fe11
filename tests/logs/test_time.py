"""The step column: its order, its period, and its gaps."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import mcesid
from everyday import PUMP_COLUMNS, at_random, pump_logs, pumps
from helpers import INPUTS, facts, transitions, transitions_of, written
from mcesid import InputError, Logs
from mcesid.logs.segments import Clock

MONTHS = {"episode": "id", "step": "m", "observation": "state"}


def months(name, **options):
    return mcesid.read_logs(INPUTS / f"months_{name}.csv", **MONTHS, **options)


@pytest.mark.parametrize(
    ("name", "pattern"), [("named", "%b-%y"), ("dotted", "%m.%Y"), ("packed", "%Y%m")]
)
def test_months_in_another_format_name_step_format(name, pattern, tmp_path):
    with pytest.raises(InputError, match="step_format="):
        months(name)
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
def test_regular_times_split_where_some_are_missing(name, columns):
    read = partial(mcesid.read_logs, INPUTS / f"{name}.csv", **columns)
    assert read().n_transitions == read(gaps="split").n_transitions
    assert read().n_transitions < read(gaps="join").n_transitions


@pytest.mark.parametrize(("name", "step"), [("waves", "year"), ("waves_dates", "date")])
def test_uneven_waves_are_refused_until_they_are_joined(name, step):
    frame = pd.read_csv(INPUTS / f"{name}.csv")
    columns = MONTHS | {"step": step}
    with pytest.raises(InputError, match=r'uneven.*first after episode.*gaps="join"'):
        mcesid.read_logs(INPUTS / f"{name}.csv", **columns)
    logs = mcesid.read_logs(INPUTS / f"{name}.csv", **columns, gaps="join")
    assert logs.n_transitions == len(frame) - frame.id.nunique()
    assert facts(Logs.from_frame(frame, gaps="split", **columns)) == facts(logs)


def test_whole_numbers_can_be_joined_across_a_gap():
    frame = {"t": [0, 2, 4, 10, 12], "s": range(5)}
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
    ties = pd.read_csv(INPUTS / "ties.csv")
    columns = {"episode": "id", "step": "time", "observation": "state"}
    with pytest.raises(InputError, match="uneven"):
        Logs.from_frame(ties, **columns)
    with pytest.raises(InputError, match=r"same time.*not in order"):
        Logs.from_frame(ties.iloc[::-1], **columns, gaps="join")
    logs = Logs.from_frame(ties, **columns, gaps="join")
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
    names = frame.m.dt.strftime("%b %y")
    options = {}
    frame["year"] = frame.m.dt.year
    step = ["year", "m"] if form.startswith("two") else "m"
    if form == "two columns in words":
        options["step_format"] = "%Y %B"
    frame["m"] = {
        "two columns": frame.m.dt.month,
        "two columns in words": frame.m.dt.month_name(),
        "categories": pd.Categorical(names, names.unique(), ordered=True),
        "periods": frame.m.dt.to_period("M"),
        "V1 to V12": "V" + frame.groupby("id").cumcount().astype(str),
    }[form]
    columns = MONTHS | options | {"step": step}
    expected = facts(months("clean"))
    assert facts(Logs.from_frame(frame.sample(frac=1, random_state=rng), **columns)) == expected
    assert facts(mcesid.reduce_logs(written(frame, tmp_path, 7), **columns)) == expected


def panel(*episodes):
    """Each episode is the list of its rows' months."""
    rows = [(name, month) for name, months in enumerate(episodes) for month in months]
    frame = pd.DataFrame(rows, columns=["id", "Month"])
    return frame.assign(state=frame.index % 2)


def clock_of(frame, **options):
    return transitions_of(Logs.from_frame(frame, **MONTHS | {"step": "Month"} | options)).clock


@pytest.mark.parametrize(
    ("episodes", "first", "period"),
    [
        ([[1, 2, 3], [1, 2]], 1, 1),
        ([[1.0, 2.0, 3.0], [1.0]], 1, 1),
        ([[5, -5, 0], [0, -5]], -5, 5),
        ([[0.5, 1.5, 2.5]], 0.5, 1),
        ([[0, 0.1, 0.2, 0.3], [0, 0.1]], 0, 0.1),
        ([[2000.1, 2000.2, 2000.3, 2000.4]], 2000.1, 0.1),
        ([[2**60 + 1, 2**60 + 4, 2**60 + 7]], 2**60 + 1, 3),
    ],
)
def test_even_numbers_keep_a_clock(episodes, first, period, tmp_path):
    frame = panel(*episodes)
    frame.to_csv(tmp_path / "logs.csv", index=False)
    from_file = mcesid.read_logs(tmp_path / "logs.csv", **MONTHS | {"step": "Month"})
    for clock in (clock_of(frame), transitions_of(from_file).clock):
        assert clock == Clock("Month", first, period)
        assert (type(clock.first), type(clock.period)) == (type(first), type(period))


@pytest.mark.parametrize(
    ("episodes", "options"),
    [
        pytest.param([[1, 2, 3], [2, 3]], {}, id="staggered starts"),
        pytest.param([[1, 2, 3], [7]], {}, id="a late episode of one row"),
        pytest.param([[0, 1, 2], [0, 2, 4]], {"gaps": "join"}, id="two periods"),
        pytest.param([[1, 2, 3, 6]], {"gaps": "join"}, id="a bridged gap"),
        pytest.param([[0, 10, 21, 30]], {}, id="uneven steps"),
        pytest.param([[0, 0.1000001, 0.2]], {}, id="jitter"),
        pytest.param([[2**60, 2**60 + 101, 2**60 + 200]], {}, id="jitter in timestamps"),
        pytest.param([[1], [1]], {}, id="no period"),
        pytest.param([["V1", "V2", "V3"]], {}, id="labels"),
        pytest.param([pd.date_range("2020-01-01", periods=3)], {}, id="dates"),
        pytest.param([pd.to_timedelta([0, 1, 2], "s")], {}, id="durations"),
        pytest.param([[202001, 202002, 202003]], {"step_format": "%Y%m"}, id="packed dates"),
    ],
)
def test_other_steps_keep_only_the_columns_name(episodes, options):
    assert clock_of(panel(*episodes), **options) == Clock("Month")


def test_ordered_categories_keep_a_clock_only_if_they_are_numbers():
    frame = panel([10, 20, 30])
    numbers = pd.Categorical(frame.Month, ordered=True)
    words = numbers.rename_categories(["early", "middle", "late"])
    assert clock_of(frame.assign(Month=numbers)) == Clock("Month", 10, 10)
    assert clock_of(frame.assign(Month=words)) == Clock("Month")


def test_a_clock_runs_on_through_gaps_and_empty_cells():
    frame = panel([3, 5, 7, 13, 15], [3, 5, 7])
    frame.loc[0, "state"] = np.nan
    logged = transitions_of(Logs.from_frame(frame, **MONTHS | {"step": "Month"}))
    clock = logged.clock
    assert (clock.first + logged.step * clock.period).tolist() == [3, 5, 13, 3, 5]


def test_a_row_that_is_left_out_does_not_stop_the_clock():
    frame = panel([1, 2, 3, 3]).assign(state=[0, 1, 2, 2], done=[0, 0, 1, 1])
    assert clock_of(frame, terminated="done") == Clock("Month", 1, 1)


def test_unnamed_episodes_on_one_calendar_have_staggered_starts():
    frame = panel([1, 2, 3, 4]).assign(cut=[0, 1, 0, 0])
    assert clock_of(frame, episode=None) == Clock("Month", 1, 1)
    assert clock_of(frame, episode=None, truncated="cut") == Clock("Month")


@pytest.mark.parametrize("step", ["month", 1, ["Month"]])
def test_the_clock_has_the_tables_name_for_its_column(step, tmp_path):
    frame = panel([1, 2, 3], [1, 2])
    assert clock_of(frame, step=step) == Clock("Month", 1, 1)
    reduced = mcesid.reduce_logs(written(frame, tmp_path, 2), **MONTHS | {"step": step})
    assert transitions_of(reduced).clock == Clock("Month")


@pytest.mark.parametrize("step", [None, ["year", "Month"]])
def test_there_is_no_clock_without_exactly_one_step_column(step, tmp_path):
    frame = panel([1, 2, 3], [1, 2]).assign(year=2020)
    assert clock_of(frame, step=step) is None
    reduced = mcesid.reduce_logs(written(frame, tmp_path, 2), **MONTHS | {"step": step})
    assert transitions_of(reduced).clock is None


@pytest.mark.parametrize("empty_row", [1, 3])
@pytest.mark.parametrize("by_parts", [False, True])
def test_an_empty_count_is_refused(empty_row, by_parts, tmp_path):
    frame = pd.DataFrame({"id": 0, "m": [0, 1, 2, 3, 10, 11, 12], "state": 0, "to": 0, "n": 1.0})
    frame.loc[empty_row, "n"] = np.nan
    source = written(frame, tmp_path, 2) if by_parts else frame
    read = mcesid.reduce_logs if by_parts else Logs.from_frame
    with pytest.raises(InputError, match=r"The count in row \d is empty"):
        read(source, **MONTHS, next_observation="to", count="n")


CALENDARS = {
    "dates": ("MS", lambda dates: {"date": dates}),
    "year and month": ("MS", lambda dates: {"year": dates.year, "month": dates.month}),
    "year and quarter": ("QS", lambda dates: {"year": dates.year, "quarter": dates.quarter}),
    "year and week": ("W-MON", lambda dates: dates.isocalendar().iloc[:, :2].to_dict("list")),
    "year, month and day": ("D", lambda dates: {"y": dates.year, "m": dates.month, "d": dates.day}),
    "business days": ("B", lambda dates: {"date": dates}),
}


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("missing_share", [0, 0.3])
def test_a_calendar_splits_only_where_rows_are_missing(rng, tmp_path, calendar, missing_share):
    table = pumps(rng, 30, 20)
    table = table[~at_random(rng, table, missing_share)]
    frequency, columns_of = CALENDARS[calendar]
    steps = columns_of(pd.date_range("2020-12-21", periods=20, freq=frequency)[table.week])
    dated = table.drop(columns="week").assign(**steps)
    expected = pump_logs(table)
    logs = pump_logs(dated, step=list(steps))
    assert logs.to_frame().equals(expected.to_frame())
    keywords = PUMP_COLUMNS | {"step": list(steps), "reward": "cost"}
    assert facts(mcesid.reduce_logs(written(dated, tmp_path, 4), **keywords)) == facts(expected)


def test_other_step_columns_must_run_in_whole_cycles(rng):
    table = pumps(rng, 5, 12)
    shifts = table.assign(day=table.week // 3, hour=8 * (table.week % 3))
    assert facts(pump_logs(shifts, step=["day", "hour"])) == facts(pump_logs(table))
    with pytest.raises(InputError, match="gaps="):
        pump_logs(shifts.drop(3), step=["day", "hour"])
    split = pump_logs(shifts.drop(3), step=["day", "hour"], gaps="split")
    assert facts(split) == facts(pump_logs(table.drop(3)))


def test_visits_on_random_days_are_uneven(rng):
    frame = {"day": rng.geometric(0.05, 500).cumsum(), "s": rng.integers(3, size=500)}
    with pytest.raises(InputError, match="uneven"):
        Logs.from_frame(frame, observation="s", step="day")


def test_a_rare_glitch_of_a_clock_is_a_step():
    times = np.arange(500) * 0.5
    times[[100, 300]] -= 0.5, 0.2
    frame = {"t": times, "s": np.arange(500) % 3}
    assert Logs.from_frame(frame, observation="s", step="t").n_transitions == 498


@pytest.mark.parametrize("title", ["week", "Date"])
def test_rows_that_come_newest_first_are_refused(rng, tmp_path, title):
    table = pumps(rng, 10).iloc[::-1]
    if title == "Date":
        table["Date"] = pd.date_range("2020-01-01", periods=20).astype(str)[table.pop("week")]
    with pytest.raises(InputError, match=f"'{title}' runs backward.*step="):
        pump_logs(table, step=None)
    with pytest.raises(InputError, match="runs backward"):
        mcesid.reduce_logs(written(table, tmp_path, 2), episode="pump", observation="scale")
    assert (
        pump_logs(table, step=[]).n_transitions == pump_logs(table[::-1], step=None).n_transitions
    )
