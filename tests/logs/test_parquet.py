"""Which files make a dataset, in what order, and with what types."""

import gzip

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import mcesid
from helpers import facts, written
from mcesid import InputError, Logs

COLUMNS = {"episode": "e", "observation": "s"}
READERS = pytest.mark.parametrize("read", [mcesid.read_logs, mcesid.reduce_logs])


@pytest.fixture
def rows(rng):
    return pd.DataFrame({"e": np.arange(1000) // 100, "s": rng.integers(4, size=1000)})


@pytest.fixture
def expected(rows):
    return facts(Logs.from_frame(rows, **COLUMNS))


@pytest.mark.parametrize("is_filtered", [False, True])
def test_a_transformed_dask_frame(rows, expected, tmp_path, rng, is_filtered):
    wide = rows.rename(columns={"s": "raw"}).assign(**{f"x{i}": rng.random(1000) for i in range(6)})
    frame = dd.read_parquet(written(wide, tmp_path, 16)).rename(columns={"raw": "s"})
    logs = mcesid.reduce_logs(frame[frame.x0 >= 0] if is_filtered else frame, **COLUMNS)
    assert (logs.n_transitions, logs.n_episodes) == (990, 10)
    assert facts(logs) == expected


@READERS
@pytest.mark.parametrize("pattern", ["", "*", "**/*.parquet", "*/*.parquet", "**"])
@pytest.mark.slow
def test_every_file_once_and_in_natural_order(rows, expected, tmp_path, read, pattern):
    out = tmp_path / "_kept" / "out"
    for name, part in (("day=9", rows[:450]), ("day=10", rows[450:]), ("_temporary", rows)):
        (out / name).mkdir(parents=True)
        written(part, out / name, 12)
    (out / "_SUCCESS").touch()
    assert facts(read(out / pattern, **COLUMNS)) == expected


@READERS
def test_parts_whose_types_differ(rows, tmp_path, read):
    rows["s"] %= np.where(rows.index < 300, 2, 4)
    parts = [
        rows[:0].astype(str),
        rows[:300].astype({"s": bool}),
        rows[300:650],
        rows[650:].astype(float),
    ]
    for index, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{index}.parquet")
    assert facts(read(tmp_path, **COLUMNS)) == facts(Logs.from_frame(rows, **COLUMNS))
    rows.astype(str).to_parquet(tmp_path / "4.parquet")
    with pytest.raises(InputError, match=r"4\.parquet"):
        read(tmp_path, **COLUMNS)
    (tmp_path / "4.parquet").write_text("no Parquet")
    with pytest.raises(InputError, match=r"4\.parquet"):
        read(tmp_path, **COLUMNS)


@READERS
def test_columns_named_by_integers(rows, expected, tmp_path, read):
    folder = written(rows.set_axis([1, 0], axis=1), tmp_path, 3)
    assert facts(read(folder, episode=1, observation=0)) == expected


def test_compressed_text(rows, expected, tmp_path):
    path = tmp_path / "X.CSV.GZ"
    content = gzip.compress(rows.to_csv(index=False).encode())
    path.write_bytes(content)
    assert facts(mcesid.read_logs(path, **COLUMNS)) == expected
    path.write_bytes(content[:20] + bytes(50) + content[70:])
    with pytest.raises(InputError, match=r"X\.CSV\.GZ"):
        mcesid.read_logs(path, **COLUMNS)
