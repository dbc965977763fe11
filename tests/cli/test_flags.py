"""Each flag does what its keyword does, and changes the result."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import linear
import mcesid
from mcesid.cli.main import main, parsers

SAME = 1e-9
ROWS = 400
FLEET = {"observation": "wear", "action": "work", "episode": "unit"}
FLEET_FLAGS = "fleet.csv --observation wear --action work --episode unit"
QUICK = {"penalty": 1, "lookahead": 0}
QUICK_FLAGS = "--penalty 1 --lookahead 0"
RIG = {"observation": ["x", "y"], "action": ["u", "v"], "covariates": "d"}
PLAIN_RIG = "rig.csv --observation x y --action u v --covariates d --no-feedthrough"

pytestmark = pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")


def fleet_rows(rng):
    row, month = np.divmod(np.arange(ROWS), 10)
    is_fixed = rng.random(ROWS) < 0.3 + 0.4 * (row % 2)
    wear = (rng.integers(3, size=ROWS) + ~np.roll(is_fixed, 1) * rng.integers(3, size=ROWS)) % 5
    is_last = (month == 9) & (row % 3 == 0)
    return pd.DataFrame(
        {
            "unit": row,
            "month": month + (month > 5),
            "stamp": [f"{11 - step:02}.2020" for step in month],
            "wear": wear,
            "later": np.roll(wear, -1),
            "work": np.where(is_fixed, "fix", "run"),
            "cost": wear + 2.0 * is_fixed + rng.normal(size=ROWS),
            "crew": row % 2,
            "times": rng.integers(1, 9, ROWS),
            "done": is_last,
            "cut": month == 4,
            "how": np.where(is_last, rng.choice(["sold", "lost"], ROWS), None),
        }
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory, seed):
    folder = tmp_path_factory.mktemp("flags")
    rng = np.random.default_rng(seed)
    rows = fleet_rows(rng)
    rows.to_csv(folder / "fleet.csv", index=False)
    rows.to_parquet(folder / "fleet.parquet")
    linear.rig(rng, feedthrough=True).to_csv(folder / "rig.csv", index=False)
    texts = {
        "half.csv": "wear,work\n3..,fix\n",
        "target.csv": "wear,run,fix\n..,0.8,0.2\n",
        "allowed.csv": "wear,work\n..,fix\n4,run\n",
        "attributes.csv": "wear,size\n0,1\n1,1\n2,2\n3,9\n4,9\n",
        "ends.csv": "unit,wear\n1,new\n1,scrap\n2,new\n2,worn\n2,worn\n",
        "pipes.txt": "a|b;c\na|c;b\nb|b;c\na|c;b\nb|b;b\n",
        "labels.txt": "up\ndown\nup\nup\ndown\n",
        "numbers.txt": "7\n1\n2\n1\n1\n2\n",
        "commas.csv": "x;y\n1,250;0\n2,500;1\n900;1\n1,250;0\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    (folder / "latin.csv").write_bytes("état\nusé\nneuf\nusé\n".encode("latin-1"))
    logs = mcesid.read_logs(folder / "fleet.csv", **FLEET, reward="cost")
    mcesid.fit(logs, **QUICK).save(folder / "fleet.mcesid")
    mcesid.fit(mcesid.read_logs(folder / "rig.csv", **RIG), lags=3, feedthrough=False).save(
        folder / "rig.mcesid"
    )
    return folder


@pytest.fixture
def answer(folder, monkeypatch, capsys):
    """What a command prints as JSON, or None if it refuses."""
    monkeypatch.chdir(folder)

    def run(line):
        status = main([*shlex.split(line), "--json"])
        printed = capsys.readouterr().out
        return json.loads(printed) if status == 0 else None

    return run


def without_time(summary):
    return re.sub(r"[\d.]+ s in all", "", summary)


def check_fit(answer, line, flags, model):
    """The command's model is `model`, and without the flags it is another, or is refused."""

    def traits(fitted):
        return without_time(fitted.summary()), fitted.report.log_loss

    assert answer(f"fit {line} {flags} --output flagged.mcesid")
    assert traits(mcesid.load("flagged.mcesid")) == traits(model)
    if answer(f"fit {line} --output plain.mcesid"):
        assert traits(mcesid.load("plain.mcesid")) != traits(model)


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--categorical wear", {"categorical": "wear"}),
        ("--next-observation later", {"next_observation": "later"}),
        ("--next-observation later --count times", {"next_observation": "later", "count": "times"}),
        ("--logged-by crew", {"logged_by": "crew"}),
        ("--truncated cut", {"truncated": "cut"}),
        ("--outcome how", {"outcome": "how"}),
        ("--terminated done --ending state", {"terminated": "done", "ending": "state"}),
        ("--step month --gaps split", {"step": "month", "gaps": "split"}),
        ("--step stamp --step-format %m.%Y", {"step": "stamp", "step_format": "%m.%Y"}),
        ("--missing 4", {"missing": [4]}),
        ("--state-space 7", {"state_space": 7}),
        ("--action-space run fix sell", {"action_space": ["run", "fix", "sell"]}),
        ("--bins 0,2,5 --bin-labels numbers", {"bins": [0, 2, 5], "bin_labels": "numbers"}),
    ],
    ids=str,
)
def test_a_flag_that_reads_the_columns(answer, flags, keywords):
    model = mcesid.fit(mcesid.read_logs("fleet.csv", **FLEET, **keywords), **QUICK)
    check_fit(answer, f"{FLEET_FLAGS} {QUICK_FLAGS}", flags, model)


@pytest.mark.parametrize(
    ("line", "flags", "states"),
    [
        ("pipes.txt --observation 0 --no-header", "--delimiter ';'", ["a|b", "a|c", "b|b"]),
        ("labels.txt --observation 0", "--no-header", ["down", "up"]),
        ("numbers.txt --observation 0", "--header", [1, 2]),
        ("commas.csv --observation x --categorical x", "--decimal ,", [1.25, 2.5, 900]),
        ("latin.csv --observation état", "--encoding latin-1", ["neuf", "usé"]),
    ],
    ids=str,
)
def test_a_flag_that_reads_the_text(answer, line, flags, states):
    assert answer(f"fit {line} {flags} {QUICK_FLAGS} -o text.mcesid")
    assert mcesid.load("text.mcesid").states == states


@pytest.mark.parametrize(
    ("other_flags", "flags", "keywords"),
    [
        (QUICK_FLAGS, "--target target.csv", QUICK | {"target": "target.csv"}),
        (QUICK_FLAGS, "--attributes attributes.csv", QUICK | {"attributes": "attributes.csv"}),
        ("", "--factored", {"family": "factored"}),
    ],
    ids=str,
)
def test_a_flag_of_a_fit(answer, other_flags, flags, keywords):
    model = mcesid.fit(mcesid.read_logs("fleet.csv", **FLEET), **keywords)
    check_fit(answer, f"{FLEET_FLAGS} {other_flags}", flags, model)


def test_a_terminal_state_is_named(answer):
    assert answer("fit ends.csv --episode unit --observation wear --terminal scrap -o ends.mcesid")
    assert mcesid.load("ends.mcesid").terminal == ["scrap"]


@pytest.mark.parametrize(
    ("line", "flags", "keywords"),
    [
        (PLAIN_RIG, "--feedthrough", {"feedthrough": True}),
        (f"{PLAIN_RIG} --feedthrough", "--no-feedthrough", {}),
        (PLAIN_RIG, "--method moments", {"method": "moments"}),
        (PLAIN_RIG, "--no-intercept", {"intercept": False}),
        (f"{PLAIN_RIG} --no-intercept", "--intercept", {"intercept": True}),
        (PLAIN_RIG, "--select bic", {"select": "bic"}),
    ],
    ids=str,
)
def test_a_flag_of_a_gaussian_fit(answer, line, flags, keywords):
    model = mcesid.fit(mcesid.read_logs("rig.csv", **RIG), **{"feedthrough": False} | keywords)
    check_fit(answer, line, flags, model)


def test_reducing_gives_the_counts_of_the_whole_file(answer):
    line = f"fit {FLEET_FLAGS.replace('.csv', '.parquet')} {QUICK_FLAGS}"
    reduced = answer(f"{line} --reduce -o reduced.mcesid")
    assert reduced["log_loss"] == pytest.approx(answer(line)["log_loss"], abs=1e-4)
    assert answer("diagnose reduced.mcesid") is None  # counts keep no episodes


@pytest.mark.parametrize(
    ("path", "policy", "flags", "keywords"),
    [
        ("fleet.mcesid", "half.csv", "--otherwise run", {"otherwise": "run"}),
        ("fleet.mcesid", "run", "--discount 0.5", {"discount": 0.5}),
        ("rig.mcesid", "logged", "--disturbance 3", {"disturbance": 3}),
    ],
    ids=str,
)
def test_a_flag_of_a_forecast(answer, path, policy, flags, keywords):
    line = f"what-if {path} --policy {policy} --horizon 5"
    expected = mcesid.load(path).what_if(policy, horizon=5, **keywords).value
    assert answer(f"{line} {flags}")["value"] == pytest.approx(expected, abs=SAME)
    assert (answer(line) or {}).get("value") != pytest.approx(expected, abs=SAME)


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--minimise", {"minimise": True}),
        ("--minimise --allowed allowed.csv", {"minimise": True, "allowed": "allowed.csv"}),
        ("--maximise", {"minimise": False}),
        ("--maximise --caution 50", {"minimise": False, "caution": 50}),
    ],
    ids=str,
)
def test_a_flag_of_a_plan(answer, flags, keywords):
    expected = mcesid.load("fleet.mcesid").plan(horizon=5, **keywords).value
    line = "plan fleet.mcesid --horizon 5"
    assert answer(f"{line} {flags}")["value"] == pytest.approx(expected, abs=SAME)
    fewer_flags = flags.rpartition("--")[0]
    assert (answer(f"{line} {fewer_flags}") or {}).get("value") != pytest.approx(expected, abs=SAME)


@pytest.mark.parametrize(("flag", "is_shown"), [("--progress", True), ("--no-progress", False)])
def test_progress_goes_to_standard_error(folder, monkeypatch, capsys, flag, is_shown):
    monkeypatch.chdir(folder)
    assert main(f"fit {FLEET_FLAGS} {QUICK_FLAGS} {flag}".split()) == 0
    assert ("fit" in capsys.readouterr().err) == is_shown


def test_every_flag_is_used_in_some_test():
    tests = " ".join(path.read_text("utf-8") for path in Path(__file__).parents[1].rglob("*.py"))
    used = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", tests))
    program, commands = parsers()
    flags = {
        flag
        for parser in (program, *commands.values())
        for action in parser._actions
        for flag in action.option_strings
    }
    assert flags - used == set()
