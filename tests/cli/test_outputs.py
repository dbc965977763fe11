"""Whatever a command writes, it reads back, and it never writes over its inputs."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import linear
import mcesid
from everyday import pumps, ward
from mcesid.cli.main import main

PUMP_FLAGS = "--episode pump --step week --observation scale --action work --reward cost"
QUICK = {"discrete": "--penalty 1 --lookahead 0", "factored": "--history 0 --interactions 0"}
SUFFIXES = "csv", "txt", "csv.gz", "csv.bz2", "csv.xz", "csv.zip", "parquet", "feather"
SAME = 1e-9

pytestmark = pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives a command's JSON, or with `status` its message."""
    monkeypatch.chdir(tmp_path)

    def run_command(line, status=0):
        try:
            found = main([*shlex.split(line), "--json"])
        except SystemExit as stop:
            found = stop.code
        printed = capsys.readouterr()
        assert found == status, (line, printed.err)
        return printed.err if status else json.loads(printed.out)

    return run_command


def pick(rng, options):
    return options[rng.integers(len(options))]


def drawn_columns(rng):
    """A cohort in a layout drawn at random, with the columns of each role and any other flags."""
    table = ward(rng, patients=150, days=4)
    table["drug"] = np.array(["=none", "thé, 2"])[table.drug]
    table["cost"] = table.fever + 0.25
    roles = {"observation": ["fever"], "action": ["drug"], "episode": ["patient"], "step": ["day"]}
    roles["reward"] = [pick(rng, ["cost", "died"])]
    flags = []
    if rng.random() < 0.3:
        table["fever"] = 37.25 + 2 * table.fever
        flags.append("--bins 36,38,41")
    if rng.random() < 0.3:
        table["site"] = table.patient % 3
        roles["episode"].append("site")
    match rng.integers(3):
        case 1:
            table = table.assign(year=2020, day=table.day + 1).rename(columns={"day": "month"})
            roles["step"] = ["year", "month"]
        case 2:
            table["day"] = [f"{day + 1:02}.2021" for day in table.day]
            flags.append("--step-format %m.%Y")
    is_odd = table.patient % 2 == 1
    match rng.integers(4) if roles["reward"] == ["cost"] else 0:
        case 0:
            roles["terminated"] = ["died"]
        case 1:
            table = table.assign(heart=table.died * is_odd, lung=table.died * ~is_odd)
            roles["terminated"] = ["heart", "lung"]
        case 2:
            table["cause"] = np.where(table.died, np.where(is_odd, "heart", "lung"), None)
            roles["outcome"] = ["cause"]
    if rng.random() < 0.3:
        table["lost"] = (table.patient != table.patient.shift(-1)) & (table.died == 0)
        roles["truncated"] = ["lost"]
    if rng.random() < 0.3:
        table["doctor"] = np.where(is_odd, "A", "B")
        roles["logged_by"] = ["doctor"]
    if rng.random() < 0.3:
        table["later"] = table.groupby("patient").fever.shift(-1).fillna(table.fever)
        roles["next_observation"] = ["later"]
    if roles.keys() & {"terminated", "outcome"}:
        flags.append(f"--ending {pick(rng, ['action', 'state'])}")
    return table[rng.permutation(table.columns)], roles, flags


def write_drawn_log(rng):
    """Writes log.csv in a dialect drawn at random, and gives the flags that read it."""
    table, roles, flags = drawn_columns(rng)
    delimiter, decimal = pick(rng, [(",", "."), ("|", "."), (";", ","), ("\t", ",")])
    encoding = pick(rng, ["utf-8", "cp1252", "utf-16"])
    naming = pick(rng, ["names", "names", "positions", "no header"])
    options = {"sep": delimiter, "decimal": decimal, "encoding": encoding}
    table.to_csv("log.csv", index=False, header=naming != "no header", **options)
    flags += [f"--delimiter '{delimiter}' --decimal {decimal} --encoding {encoding}"]
    flags += ["--no-header"] if naming == "no header" else []
    for role, names in roles.items():
        columns = names if naming == "names" else map(table.columns.get_loc, names)
        flags += [f"--{role.replace('_', '-')} {column}" for column in columns]
    return " ".join(flags)


@pytest.mark.parametrize("family", QUICK)
@pytest.mark.parametrize("draw", range(20))
def test_simulated_logs_read_back(run, seed, draw, family):
    rng = np.random.default_rng([seed, draw])
    run(f"fit log.csv {write_drawn_log(rng)} --family {family} {QUICK[family]} -o m.mcesid")
    path = f"simulated.{pick(rng, SUFFIXES)}"
    run(f"simulate m.mcesid --episodes 60 --horizon 3 -o {path}")
    model = mcesid.load("m.mcesid")
    expected = model.simulate("logged", episodes=60, horizon=3)
    scored = run(f"score m.mcesid {path}")
    assert (scored["episodes"], scored["transitions"]) == (60, expected.n_transitions)
    assert scored["log_loss"] == pytest.approx(model.log_loss(expected), abs=SAME)
    run(f"what-if m.mcesid --logs {path} --policy logged --horizon 3")


@pytest.mark.parametrize("draw", range(10))
def test_a_plan_reads_back(run, seed, draw):
    rng = np.random.default_rng([seed, draw])
    run(f"fit log.csv {write_drawn_log(rng)} {QUICK['discrete']} -o m.mcesid")
    path = f"rule.{pick(rng, [*SUFFIXES, 'tsv'])}"
    run(f"plan m.mcesid --minimise --horizon 3 -o {path}")
    model = mcesid.load("m.mcesid")
    expected = model.what_if(model.plan(horizon=3, minimise=True).table, horizon=3).value
    found = run(f"what-if m.mcesid --policy {path} --horizon 3")["value"]
    assert found == pytest.approx(expected, abs=SAME)


def test_a_gaussian_simulation_reads_back(run, rng):
    linear.rig(rng).to_csv("rig.txt", sep=" ", header=False, index=False)
    run("fit rig.txt --observation 1 0 --action 2 3 --covariates 4 --delimiter ' ' -o m.mcesid")
    run("simulate m.mcesid --episodes 3 --horizon 20 -o out.txt")
    model = mcesid.load("m.mcesid")
    expected = model.log_loss(model.simulate("logged", episodes=3, horizon=20))
    assert run("score m.mcesid out.txt")["log_loss"] == pytest.approx(expected, abs=SAME)


@pytest.fixture
def fitted(run, rng):
    table = pumps(rng, units=30).replace({"work": {"clean": "détartrer"}})
    table.assign(age=table.pump % 5, size=table.pump % 3).to_csv("pumps.csv", index=False)
    run(f"fit pumps.csv {PUMP_FLAGS} {QUICK['discrete']} -o m.mcesid")


@pytest.mark.slow
def test_redirected_output_reads_back(run, fitted):
    Path("wide.csv").write_text(Path("pumps.csv").read_text("utf-8"), "utf-16")
    run(f"fit wide.csv {PUMP_FLAGS} --encoding utf-16 -o m.mcesid")
    with open("out.csv", "wb") as output:
        command = [sys.executable, "-m", "mcesid", "simulate", "m.mcesid"]
        subprocess.run(command, stdout=output, check=True)
    assert run("score m.mcesid out.csv")["episodes"] == 100


def test_a_table_takes_the_stated_encoding(run, fitted):
    Path("rule.csv").write_text("scale,work\n..,détartrer\n", "cp1252")
    expected = run("what-if m.mcesid --policy détartrer")["value"]
    assert "--encoding" in run("what-if m.mcesid --policy rule.csv", status=2)
    assert run("what-if m.mcesid --policy rule.csv --encoding cp1252")["value"] == expected


@pytest.mark.parametrize(
    "line",
    [
        "simulate m.mcesid -o out.xlsx",
        "simulate m.mcesid -o out.parquet.gz",
        "plan m.mcesid --minimise -o out.json",
        f"fit pumps.csv {PUMP_FLAGS} -o out.csv",
        "demo -o out.html",
        "report m.mcesid -o out.pdf",
    ],
)
def test_a_suffix_that_would_lie_is_refused(run, fitted, line):
    assert "does not write" in run(line, status=2)
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize("source", ["parts", "parts/*.parquet", "parts/**/*.parquet", "part*"])
@pytest.mark.parametrize("name", ["a.parquet", "new.parquet"])
def test_an_output_within_the_logs_is_refused(run, fitted, source, name):
    os.mkdir("parts")
    pd.read_csv("pumps.csv").to_parquet("parts/a.parquet")
    before = Path("parts/a.parquet").read_bytes()
    line = f"plan '{source}' {PUMP_FLAGS} {QUICK['discrete']} --minimise -o"
    assert "within the logs" in run(f"{line} parts/{name}", status=2)
    assert [path.read_bytes() for path in Path("parts").iterdir()] == [before]
    run(f"{line} rule.parquet")


@pytest.mark.parametrize(
    ("command", "flag", "first", "second"),
    [
        ("what-if", "--given", "age=1", "size=2"),
        ("fit", "--parents", "scale=scale", "work=age"),
        ("fit", "--monotone", "scale,age=+1", "scale,size=-1"),
        ("fit", "--interactions", "age,size", "age,work"),
    ],
)
def test_a_repeated_list_adds_up(run, fitted, command, flag, first, second):
    line = f"{command} pumps.csv {PUMP_FLAGS} --covariates age size --history 0"
    line += " --policy run --interactions age,size" if command == "what-if" else ""
    figure = "value" if command == "what-if" else "log_loss"
    expected = run(f"{line} {flag} {first} {second}")[figure]
    assert run(f"{line} {flag} {first} {flag} {second}")[figure] == expected
    assert run(f"{line} {flag} {second}")[figure] != expected


def test_terminal_states_add_up(run):
    Path("ends.csv").write_text("unit,state\n1,a\n1,b\n2,a\n2,a\n2,c\n")
    line = "fit ends.csv --episode unit --observation state -o m.mcesid"
    run(f"{line} --terminal b --terminal c")
    assert mcesid.load("m.mcesid").terminal == ["b", "c"]
    run(f"{line} --terminal ''")
    assert mcesid.load("m.mcesid").terminal == []


def test_a_single_flag_is_not_overridden(run, fitted):
    assert "given twice" in run("what-if m.mcesid --policy run --policy logged", status=2)


def test_negative_numbers_are_values(run, rng):
    linear.rig(rng).to_csv("rig.csv", index=False)
    run("fit rig.csv --observation u --bins -1,0,1 -o bins.mcesid")
    assert mcesid.load("bins.mcesid").states == [-0.5, 0.5]
    run("fit rig.csv --observation x --action u -o m.mcesid")
    found = run(
        "what-if m.mcesid --policy pid=1,0,0 --limits -inf 60 --reference -1e-3 --horizon 3"
    )
    expected = mcesid.load("m.mcesid").what_if(
        "pid=1,0,0", limits=(-np.inf, 60), reference=-1e-3, horizon=3
    )
    assert found["value"] == expected.value
