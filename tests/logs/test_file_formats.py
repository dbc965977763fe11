"""Every format gives the logs that the same table gives as a frame."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal
from scipy.io import savemat

import mcesid
from everyday import PUMP_COLUMNS, pump_logs, pumps
from mcesid import InputError
from mcesid.base import checks

COLUMNS = PUMP_COLUMNS | {"reward": "cost"}
WRITERS = {
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "ods": lambda table, path: table.to_excel(path, index=False),
    "dta": lambda table, path: table.to_stata(path, write_index=False),
    "dta.gz": lambda table, path: table.to_stata(path, write_index=False),
    "sav": pyreadstat.write_sav,
    "xpt": lambda table, path: pyreadstat.write_xport(table, path, file_format_version=5),
    "feather": lambda table, path: table.to_feather(path),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "json": lambda table, path: table.to_json(path),
    "csv.zip": lambda table, path: table.to_csv(path, index=False),
    "csv.xz": lambda table, path: table.to_csv(path, index=False),
}


@pytest.fixture
def table(rng):
    table = pumps(rng, units=6, weeks=8)
    return table.assign(cost=table.cost + 0.25 * (table.week > 3))


def assert_reads_as(path, table, **keywords):
    found = mcesid.read_logs(path, **COLUMNS, **keywords).to_frame()
    assert_frame_equal(found, pump_logs(table).to_frame())


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_format_is_read_by_its_suffix(table, tmp_path, suffix):
    table.loc[3, "scale"] = np.nan
    path = tmp_path / f"pumps.{suffix}"
    WRITERS[suffix](table, str(path))
    assert_reads_as(path, table)


@pytest.mark.parametrize("suffix", [*WRITERS, "xls", "sas7bdat", "mat"])
def test_a_damaged_file_is_named(tmp_path, suffix):
    path = tmp_path / f"pumps.{suffix}"
    path.write_bytes(b"pump,week\n\x01\xfe")
    with pytest.raises(InputError, match=rf"Cannot read .*pumps.{suffix}"):
        mcesid.read_logs(path, **COLUMNS)


def test_a_frame_in_place_of_a_path_is_sent_to_from_frame(table):
    with pytest.raises(InputError, match=r"is a DataFrame.*from_frame"):
        mcesid.read_logs(table, observation=0)


def test_a_sheet_is_found_by_its_columns_or_named(table, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["weekly", "checked"]}).to_excel(book, sheet_name="About")
        table.to_excel(book, sheet_name="North", index=False, startrow=2, startcol=1)
        book.sheets["North"]["A1"] = "Pump records"
    assert_reads_as(path, table)
    with pd.ExcelWriter(path, mode="a") as book:
        table.head(16).to_excel(book, sheet_name="South", index=False)
    with pytest.raises(InputError, match=r"'North', 'South'.*--sheet"):
        mcesid.read_logs(path, **COLUMNS)
    assert_reads_as(path, table.head(16), sheet="South")


def test_a_bad_cell_is_named_by_its_row_in_the_sheet(table, tmp_path):
    path = tmp_path / "book.xlsx"
    table.to_excel(path, index=False, startrow=2)
    book = openpyxl.load_workbook(path)
    book.active["E9"] = "about 5"
    book.save(path)
    with pytest.raises(InputError, match=r"'about 5' in line 9"):
        mcesid.read_logs(path, **COLUMNS)


def test_a_sheets_numbers_do_not_depend_on_the_decimal_mark(table, tmp_path):
    table["cost"] += 1.125
    table.to_excel(tmp_path / "book.xlsx", index=False)
    assert_reads_as(tmp_path / "book.xlsx", table, decimal=",")


def test_one_named_code_among_numbers_is_no_level(table, tmp_path):
    table.loc[5, "scale"] = 99
    path = tmp_path / "pumps.dta"
    table.to_stata(path, write_index=False, value_labels={"scale": {99: "refused"}})
    with pytest.raises(InputError, match=r"'refused'"):
        mcesid.read_logs(path, **COLUMNS)
    assert_reads_as(path, table.replace({"scale": {99: np.nan}}), missing="refused")


def test_an_archive_must_hold_one_table(table, tmp_path):
    path = tmp_path / "export.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("export/pumps.jsonl", table.to_json(orient="records", lines=True))
        archive.writestr("__MACOSX/export/._pumps.jsonl", "")
    assert_reads_as(path, table)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("export/more.csv", "")
    with pytest.raises(InputError, match=r"more.csv.*Give one table"):
        mcesid.read_logs(path, **COLUMNS)


def test_a_structure_past_the_memory_limit_is_refused(tmp_path, monkeypatch):
    savemat(tmp_path / "run.mat", {"run": {"y": np.zeros(1_000_000)}}, do_compression=True)
    monkeypatch.setattr(checks, "memory_limit", lambda: 10_000_000)
    with pytest.raises(InputError, match=r"Save only the variables"):
        mcesid.read_logs(tmp_path / "run.mat", observation="run.y")


@pytest.mark.parametrize("read", [mcesid.read_logs, mcesid.reduce_logs])
def test_only_folders_below_the_named_one_are_keys(table, tmp_path, read):
    folder = tmp_path / "work=run" / "site=a"
    for name, pump in (("007", 0), ("07", 1), ("7", 2)):
        (folder / f"pump={name}" / "scale=0").mkdir(parents=True)
        part = table[table.pump == pump].drop(columns="pump")
        part.to_parquet(folder / f"pump={name}" / "scale=0" / "part.parquet")
    expected = pump_logs(table[table.pump < 3])
    for source in (folder, folder / "*" / "*" / "*.parquet", sorted(folder.iterdir())):
        logs = read(source, **COLUMNS)
        assert (logs.n_episodes, logs.states) == (3, expected.states)
        assert logs.actions == expected.actions
    with pytest.raises(InputError, match=r"no column 'site'"):
        read(folder, **COLUMNS, logged_by="site")


def test_keys_that_are_numbers_are_read_as_numbers(table, tmp_path):
    table.to_parquet(tmp_path, partition_cols=["week", "scale"])
    assert_reads_as(tmp_path, table)


def test_a_row_of_sums_is_left_out(table, tmp_path):
    text = table.to_csv(index=False)
    (tmp_path / "sums.csv.gz").write_bytes(
        gzip.compress(f"{text}Total,,,,{table.cost.sum()}".encode())
    )
    assert_reads_as(tmp_path / "sums.csv.gz", table)
    (tmp_path / "mixed.csv").write_text(f"{text}Total,,2.5,,{table.cost.sum()}")
    with pytest.raises(InputError, match=r"only some of its numbers are sums"):
        mcesid.read_logs(tmp_path / "mixed.csv", **COLUMNS)


def test_a_state_may_be_named_total(tmp_path):
    (tmp_path / "loss.csv").write_text("loss,day\nNone,5\nPartial,6\nPartial,7\nTotal,8\n")
    logs = mcesid.read_logs(tmp_path / "loss.csv", observation="loss", step="day")
    assert (logs.states, logs.n_transitions) == (["None", "Partial", "Total"], 3)
