"""Logs keep their columns, each with its own type."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

import mcesid
from helpers import INPUTS, facts, transitions, written
from mcesid import InputError, Logs
from mcesid.logs.logs import episodes_of


def test_twelve_columns_of_ten_levels_stay_twelve_columns(rng):
    frame = pd.DataFrame(rng.integers(10, size=(400, 12)), columns=list("abcdefghijkl"))
    for options in ({}, {"bins": 10, "bin_labels": "numbers"}):
        logs = Logs.from_frame(
            frame.assign(run=np.arange(400) // 8), observation=list(frame), episode="run", **options
        )
        columns = episodes_of(logs.split()[0]).observations.columns
        assert [(column.name, len(column.axis)) for column in columns] == [
            (name, 10) for name in frame
        ]
        assert "12 observation columns" in repr(logs)
        assert logs.to_frame().observation.tolist() == list(
            frame.itertuples(index=False, name=None)
        )


def test_readings_are_no_states(rng):
    signal = rng.normal(size=500)
    logs = Logs.from_arrays(signal)
    assert "1 real-valued observation column," in repr(logs)
    assert episodes_of(logs).observations.columns[0].values.tolist() == signal.tolist()


def test_covariates_follow_their_rows(tmp_path):
    frame = pd.DataFrame(
        {
            "e": [1, 1, 0, 0],
            "day": ["2024-01-02", "2024-01-01", "2024-01-01", "2024-01-02"],
            "s": [0, 1, 1, 0],
            "age": [31, 30, None, 50],
            "town": [7, 7, 90, 90],
            "plan": list("xxyy"),
        }
    )
    frame.to_csv(tmp_path / "logs.csv", index=False)
    columns = {"episode": "e", "step": "day", "observation": "s", "categorical": "town"}
    logs = mcesid.read_logs(
        tmp_path / "logs.csv", covariates=["age", "town", "plan", "day"], **columns
    )
    rows = logs.select(episodes=1).to_frame()
    assert (rows.age.tolist(), rows.plan.tolist(), rows.day.diff()[1]) == ([30, 31], ["x", "x"], 1)
    assert [column.axis and column.axis.labels for column in episodes_of(logs).covariates] == [
        None,
        [7, 90],
        ["x", "y"],
        None,
    ]
    with pytest.raises(InputError, match="covariates 'age', 'town'"):
        mcesid.fit(logs, family="discrete")


def test_actions_are_never_filled_in():
    frame = {"s": [0, 1, 0, 1], "dose": [0, 2, 5, 2]}
    assert Logs.from_frame(frame, observation="s", action="dose").actions == [0, 2, 5]
    with pytest.raises(InputError, match="categorical names 'dose'"):
        Logs.from_frame(frame, observation="s", categorical="dose")


@pytest.mark.parametrize("levels", [[10, 20, 30], [1, 2, 3, 50]])
def test_states_that_are_codes_are_not_filled_in(levels):
    assert Logs.from_frame({"s": levels}, observation="s").states == levels


LEVELS = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
BIG = 2**60
EXACT_COLUMNS = {
    "ordered": (pd.Series(["high", "low", "mid", "high"], dtype=LEVELS), ["low", "mid", "high"]),
    "decimals": ([Decimal("10"), Decimal("9"), Decimal("11"), Decimal("9")], [9, 10, 11]),
    "long integers": (pd.array([BIG, BIG + 1, BIG, BIG + 1]), [BIG, BIG + 1]),
    "dates": (pd.to_datetime(["2020-01-02", "2020-01-01"] * 2).date, ["2020-01-01", "2020-01-02"]),
    "lists": ([[0, 1], [1, 0], [0, 1], [0, 0]], [(0, 0), (0, 1), (1, 0), (1, 1)]),
}


@pytest.mark.parametrize("kind", EXACT_COLUMNS)
def test_a_column_is_kept_exactly_by_every_route(tmp_path, kind):
    cells, states = EXACT_COLUMNS[kind]
    frame = pd.DataFrame({"s": cells, "t": 1_700_000_000_000_000_000 + np.arange(4)})
    expected = facts(Logs.from_frame(frame, observation="s", step="t"))
    assert expected[0] == states
    for read in (mcesid.read_logs, mcesid.reduce_logs):
        assert facts(read(written(frame, tmp_path, 2), observation="s", step="t")) == expected


def test_long_integers_beside_a_null(tmp_path):
    arrow = pyarrow.table({"s": [BIG, BIG + 1, None, BIG + 1, BIG]})
    pyarrow.parquet.write_table(arrow, tmp_path / "logs.parquet")
    for read, source in (
        (Logs.from_frame, arrow),
        (mcesid.read_logs, tmp_path),
        (mcesid.reduce_logs, tmp_path),
    ):
        assert transitions(read(source, observation="s")) == [
            (BIG, 0, BIG + 1),
            (BIG + 1, 0, BIG),
        ]


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_the_backend_and_the_order_of_rows_and_columns_change_nothing(rng, backend):
    size = 200
    frame = pd.DataFrame(
        {
            "e": (np.arange(size) // 10).astype(str),
            "t": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(size), "D"),
            "x": rng.normal(size=size),
            "k": rng.integers(3, size=size),
            "a": np.where(np.arange(size) % 10 < 9, rng.integers(2, size=size), np.nan),
            "r": rng.normal(size=size),
            "done": np.arange(size) % 20 == 9,
        }
    )
    columns = {"episode": "e", "step": "t", "observation": ["x", "k"], "action": "a", "reward": "r"}
    columns |= {"terminated": "done", "bins": {"x": 3}}
    other = (
        frame.sample(frac=1, random_state=rng).iloc[:, ::-1].convert_dtypes(dtype_backend=backend)
    )
    assert facts(Logs.from_frame(other, **columns)) == facts(Logs.from_frame(frame, **columns))


def test_other_shapes_are_named():
    years = [f"y{year}" for year in range(2001, 2005)]
    with pytest.raises(InputError, match=r"wide.*step=\[\]"):
        mcesid.read_logs(INPUTS / "wide.csv", observation=years)
    with pytest.raises(InputError, match="wide table"):
        mcesid.fit(mcesid.read_logs(INPUTS / "wide.csv", episode="firm", observation="y2001"))
    with pytest.raises(InputError, match="whole paths"):
        mcesid.read_logs(INPUTS / "paths.csv", observation="path")
    with pytest.raises(InputError, match="square matrix"):
        mcesid.read_logs(INPUTS / "count_matrix.csv", observation=0)
    with pytest.raises(InputError, match=r"shape \(4, 5\)"):
        Logs.from_arrays(np.linspace(0, 1, 20).reshape(4, 5))


def test_cells_that_look_like_something_else(tmp_path):
    path = tmp_path / "logs.csv"
    path.write_text("bus,s\n# made by hand, in May\n# 2,0\n# 2,1\nno 7,1\nno\u00a07,0\n", "utf-8")
    logs = mcesid.read_logs(path, episode="bus", observation="s")
    assert (logs.episodes, transitions(logs)) == (["# 2", "no 7"], [(0, 0, 1), (1, 0, 0)])
    path.write_text("s,'=act\n0,1\n1,0\n0,\n")
    assert mcesid.read_logs(path, observation="s", action="=act").actions == [0, 1]


BINNED = pd.DataFrame({"x": [0.0, 1.5, 3.0, 0.5], "y": [0, 1, 0, 1], "u": [0.0, 1.0, 0.2, 0.9]})


@pytest.mark.parametrize(
    "conflict",
    [
        {"state_space": 4},
        {"state_space": 2},
        {"state_space": [2, 1, 0]},
        {"state_space": [1, 2, 3]},
        {"state_space": (4, 2), "observation": ["x", "y"]},
        {"action_space": 3},
    ],
)
def test_a_space_that_differs_from_the_bins_is_refused(conflict):
    keywords = {"observation": "x", "action": "u", "bins": {"x": 3, "u": 2}} | conflict
    with pytest.raises(InputError, match=r"bins= cuts column .* leave \w+_space= out"):
        Logs.from_frame(BINNED, **keywords)


def test_a_space_may_repeat_the_bins_and_widen_another_column():
    logs = Logs.from_frame(BINNED, observation=["x", "y"], bins={"x": 3}, state_space=(3, 4))
    assert logs.states == [(x, y) for x in (0.5, 1.5, 2.5) for y in range(4)]
    midpoints = [0.5, 1.5, 2.5]
    logs = Logs.from_frame(
        BINNED, observation="x", bins=3, bin_labels="values", state_space=midpoints
    )
    assert logs.to_frame().observation.tolist() == [0.5, 1.5, 2.5, 0.5]
