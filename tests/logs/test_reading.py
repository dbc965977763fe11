"""Files as people and spreadsheets save them."""

import gzip

import pandas as pd
import pytest

import mcesid
from helpers import transitions

ROWS = [("a", 0, 1, 0.5), ("a", 1, 0, 1.5), ("a", 2, 1, 2.5), ("b", 2, 0, 1.25), ("b", 0, 0, 3.5)]
HEADER = ("unit", "state", "act", "cost")
COLUMNS = {"episode": "unit", "observation": "state", "action": "act", "reward": "cost"}
POSITIONS = {"episode": 0, "observation": 1, "action": 2, "reward": 3}


def text(separator=",", end="\n", rows=(HEADER, *ROWS)):
    return "".join(separator.join(map(str, row)) + end for row in rows)


@pytest.fixture
def read(tmp_path):
    def read_text(content, **keywords):
        path = tmp_path / "logs.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return mcesid.read_logs(path, **keywords)

    return read_text


def assert_is_clean(logs):
    assert transitions(logs) == [(0, 1, 1), (1, 0, 2), (2, 0, 0)]
    assert logs.to_frame().reward.dropna().tolist() == [0.5, 1.5, 1.25]
    assert logs.episodes == ["a", "b"]


FORMS = {
    "clean": text(),
    "semicolons and decimal commas": text(";").replace(".", ","),
    "tabs": text("\t"),
    "bars": text("|"),
    "aligned spaces": "".join("".join(f"{c:>8}" for c in row) + "\n" for row in (HEADER, *ROWS)),
    "spaces after commas": text(", "),
    "trailing separator": text(end=",\n"),
    "trailing separator on data only": text(rows=[HEADER]) + text(end=",\n", rows=ROWS),
    "CRLF": text(end="\r\n"),
    "bare CR": text(end="\r"),
    "BOM": "\ufeff" + text(),
    "blank rows": "\n" + text(end="\n\n") + ",,,\n",
    "title": "Fleet report, 2020\n\n" + text(),
    "header in another case": text().replace("state", " State ").replace("unit", "UNIT"),
    "quoted": "".join(",".join(f'"{c}"' for c in row) + "\n" for row in (HEADER, *ROWS)),
    "no final newline": text().rstrip(),
    "joined files": text(rows=[HEADER, *ROWS[:3], HEADER, *ROWS[3:]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_file(read, form):
    assert_is_clean(read(FORMS[form], **COLUMNS))
    assert_is_clean(read(FORMS[form], **POSITIONS))


def test_no_header(read):
    assert_is_clean(read(text(rows=ROWS), **POSITIONS))


def test_parquet_and_gzip(tmp_path):
    pd.DataFrame(ROWS, columns=HEADER).to_parquet(tmp_path / "logs.parquet")
    (tmp_path / "logs.csv.gz").write_bytes(gzip.compress(text().encode()))
    for name in ("logs.parquet", "logs.csv.gz"):
        assert_is_clean(mcesid.read_logs(tmp_path / name, **COLUMNS))


def test_an_ambiguous_header_names_the_option(read):
    content = "place,move\nhome,go\nwork,stay\n"
    with pytest.raises(mcesid.InputError, match="header=True"):
        read(content, observation=0, action=1)
    assert transitions(read(content, observation=0, action=1, header=True)) == [
        ("home", "go", "work")
    ]


def test_an_ambiguous_comma_names_the_option(read):
    content = "s\tr\n0\t1,250\n1\t2,500\n"
    with pytest.raises(mcesid.InputError, match="decimal="):
        read(content, observation="s", reward="r")
    assert read(content, observation="s", reward="r", decimal=",").to_frame().reward[0] == 1.25
    assert read(content, observation="s", reward="r", decimal=".").to_frame().reward[0] == 1250


def test_another_encoding_names_the_option(read):
    content = "s\ncafé\nthé\n".encode("cp1252")
    with pytest.raises(mcesid.InputError, match="encoding="):
        read(content, observation="s")
    assert read(content, observation="s", encoding="cp1252").states == ["café", "thé"]


def test_spellings_of_one_number(read):
    assert read("s,a\n3,0\n3.0,0\n 3,0\n", observation="s").states == [3]


def test_labels_stay_as_typed(read):
    logs = read(
        "s,a\nNA,007\nNone,7\nnone,007\n007,\n", observation="s", action="a", categorical="s"
    )
    assert logs.states == ["007", "NA", "None", "none"]
    assert logs.actions == ["007", "7"]


def test_negative_integers_do_not_wrap(read):
    logs = read("s\n-2\n1\n-1\n", observation="s")
    assert logs.states == [-2, -1, 0, 1]
    assert transitions(logs) == [(-2, 0, 1), (1, 0, -1)]


def test_a_misspelt_column_lists_the_columns(read):
    with pytest.raises(mcesid.InputError, match=r"'stat'.*'unit', 'state', 'act', 'cost'"):
        read(text(), observation="stat")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("s,a\n", "no rows"),
        ("s,a\n1,0\n2,0,9\n", "line 3"),
        ("s a r\n1 0 5\n2   5\n3 0 5\n", "line 3"),
    ],
)
def test_broken_files(read, content, message):
    with pytest.raises(mcesid.InputError, match=message):
        read(content, observation="s", action="a")


def test_a_missing_file(tmp_path):
    with pytest.raises(mcesid.InputError, match="Check the path"):
        mcesid.read_logs(tmp_path / "absent.csv", observation=0)


def read_text(tmp_path, text, **columns):
    (tmp_path / "typed.csv").write_text(text, encoding="utf-8")
    return mcesid.read_logs(tmp_path / "typed.csv", observation="o", **columns)


def test_points_are_thousands_in_a_file_with_decimal_commas(tmp_path):
    logs = read_text(tmp_path, "o;r\n999;0,5\n1.000;1,5\n1.001;2\n", reward="r")
    assert logs.states == [999, 1000, 1001]


def test_a_row_of_totals_is_left_out(tmp_path):
    logs = read_text(tmp_path, "run,o\nx,1\nx,2\nx,2\nTotal,5\n", episode="run")
    assert logs.states == [1, 2]


def test_a_mark_among_numbers_is_no_value_and_an_empty_column_is_named(tmp_path):
    assert read_text(tmp_path, "o,r\n0,n/a\n1,2\n0,3\n", reward="r").n_transitions == 2
    with pytest.raises(mcesid.InputError, match="'t' is empty"):
        read_text(tmp_path, "o,t\n0,\n1,\n", step="t")
