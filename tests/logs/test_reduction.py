"""Logs counted partition by partition are the in-memory logs' counts."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import mcesid
from helpers import facts, random_logs, written
from mcesid import InputError

COLUMNS = {
    "observation": "o",
    "action": "a",
    "episode": "run",
    "step": "t",
    "reward": "r",
    "terminated": "done",
    "logged_by": "by",
    "ending": "state",
}


@pytest.fixture
def rows(rng):
    lengths = rng.integers(2, 40, 60)
    run = np.repeat(np.arange(60), lengths)
    frame = pd.DataFrame(
        {"run": run, "o": rng.integers(6, size=len(run)), "a": rng.choice(["x", "y"], len(run))}
    )
    is_last = np.append(run[1:] != run[:-1], True)
    return frame.assign(
        t=frame.groupby("run").cumcount() * 5,
        r=1.0 * frame.o * ~is_last,
        done=is_last & (run % 3 == 0),
        by=np.where(run % 2, "odd", "even"),
    )


@pytest.mark.parametrize("parts", [1, 12, 60])
@pytest.mark.parametrize("omitted", [(), ("step",), ("step", "episode", "logged_by")], ids=str)
@pytest.mark.parametrize("ending", ["state", "action"])
@pytest.mark.slow
def test_episodes_that_span_partitions_are_joined(rows, tmp_path, parts, omitted, ending):
    columns = {role: name for role, name in COLUMNS.items() if role not in omitted}
    columns["ending"] = ending
    reduced = mcesid.reduce_logs(written(rows, tmp_path, parts), **columns)
    assert facts(reduced) == facts(mcesid.Logs.from_frame(rows, **columns))


def test_interleaved_episodes_in_small_batches(rows, tmp_path, monkeypatch):
    monkeypatch.setattr("mcesid.logs.read.parquet._ROWS_AT_ONCE", 64)
    by_time = rows.sort_values("t").assign(run=lambda frame: "run " + frame.run.astype(str))
    reduced = mcesid.reduce_logs(written(by_time, tmp_path, 3), **COLUMNS)
    assert facts(reduced) == facts(mcesid.Logs.from_frame(rows, **COLUMNS))


def test_grids_bins_and_whole_transitions(rows, tmp_path, rng):
    rows = rows.assign(x=rng.normal(size=len(rows)), n=np.roll(rows.o, -1))
    folder = written(rows, tmp_path, 7)
    for changes in (
        {"observation": ["o", "x"], "bins": {"x": [-np.inf, -1, 0, 1]}},
        {"next_observation": "n"},
    ):
        reduced = mcesid.reduce_logs(folder, **COLUMNS | changes)
        assert facts(reduced) == facts(mcesid.Logs.from_frame(rows, **COLUMNS | changes))


def test_gaps_and_empty_cells_split_an_episode(rows, tmp_path):
    inner = rows.index[(rows.t == 20) & ~rows.done]
    rows = rows.assign(o=rows.o.mask(rows.index == inner[0])).drop(inner[1:9])
    reduced, whole = (
        mcesid.reduce_logs(written(rows, tmp_path, 9), **COLUMNS),
        mcesid.Logs.from_frame(rows, **COLUMNS),
    )
    assert facts(reduced) == facts(whole)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.sample(frac=1, random_state=0), "shuffled across partitions"),
        (lambda rows: rows.assign(t=0), "repeated"),
        (lambda rows: rows.assign(o=0.5), "real-valued"),
        (lambda rows: rows.drop(columns="a"), "no column 'a'"),
    ],
)
def test_what_cannot_be_reduced_is_refused(rows, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        mcesid.reduce_logs(written(change(rows), tmp_path, 3), **COLUMNS)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning:distributed")
def test_a_cluster_gives_the_answers_of_this_process(rows, rng, tmp_path):
    logs = random_logs(rng)
    model = mcesid.fit(logs)
    question = {"reward": np.arange(5), "horizon": 5, "logs": logs, "bootstrap": 25}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        for source in (dd.from_pandas(rows, npartitions=5), written(rows, tmp_path, 5)):
            assert facts(mcesid.reduce_logs(source, client=client, **COLUMNS)) == facts(
                mcesid.Logs.from_frame(rows, **COLUMNS)
            )
        assert (
            model.what_if("logged", client=client, **question).interval
            == model.what_if("logged", **question).interval
        )
        pd.testing.assert_frame_equal(
            mcesid.cross_validate(logs, folds=2, client=client),
            mcesid.cross_validate(logs, folds=2),
        )
