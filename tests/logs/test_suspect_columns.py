"""Columns that are not what they seem are read rightly, or refused with the keyword to give."""

import numpy as np
import pandas as pd
import pytest

import mcesid
from everyday import PUMP_COLUMNS, WARD_COLUMNS, at_random, pump_logs, pumps, ward
from helpers import INPUTS, facts, written
from mcesid import InputError, Logs


@pytest.fixture
def table(rng):
    return pumps(rng, 120, 12)


@pytest.fixture(params=["frame", "text", "parts"])
def read(request, tmp_path):
    """Each way of reading a table."""

    def read_table(table, **keywords):
        keywords = PUMP_COLUMNS | keywords
        if request.param == "frame":
            return Logs.from_frame(table, **keywords)
        if request.param == "text":
            table.to_csv(tmp_path / "logs.csv", index=False)
            return mcesid.read_logs(tmp_path / "logs.csv", **keywords)
        return mcesid.reduce_logs(written(table, tmp_path, 3), **keywords)

    return read_table


@pytest.mark.parametrize("code", [99, -9, -999, 9999])
def test_a_code_of_nines_is_refused_until_it_is_explained(rng, table, read, code):
    is_coded = at_random(rng, table, 0.02)
    coded = table.assign(scale=table.scale.mask(is_coded, code))
    with pytest.raises(InputError, match=f"'scale' has {code}.*missing=.*categorical="):
        read(coded)
    blank = read(table.assign(scale=table.scale.mask(is_coded)))
    assert facts(read(coded, missing={"scale": code})) == facts(blank)
    assert code in read(coded, categorical="scale").states
    assert code in read(coded, missing={"scale": []}).states


def test_a_code_is_found_in_every_kind_of_number(rng, table):
    is_coded = at_random(rng, table, 0.02)
    readings = table.assign(x=np.where(is_coded, -999, rng.normal(size=len(table))))
    for keywords in ({"covariates": "x"}, {"reward": "x"}, {"observation": "x", "bins": 5}):
        with pytest.raises(InputError, match="'x' has -999"):
            pump_logs(readings, **keywords)
    with pytest.raises(InputError, match="'x' has -999"):
        mcesid.fit(pump_logs(readings, observation="x"))
    with pytest.raises(InputError, match=r"99 far.*first in episode \d+, step"):
        mcesid.read_logs(INPUTS / "censored.csv", episode="id", step="t", observation="state")


def test_nines_that_belong_are_left_alone(rng):
    long_tail = np.append(rng.geometric(0.1, 2000).clip(max=90), [70, 99])
    for values in (long_tail, rng.integers(100, size=2000), [19, 29, 49, 99] * 50):
        assert Logs.from_frame({"s": values}, observation="s").states[-1] == 99


def test_a_bare_code_spares_episodes_and_steps(rng, read):
    table = pumps(rng, 101, 101).query("pump > 97")
    assert facts(read(table, missing=99)) == facts(read(table))


def test_a_bare_code_in_two_columns_is_refused(table, read):
    table.loc[5, "scale"] = 99
    table.loc[len(table) - 5, "cost"] = 99
    with pytest.raises(InputError, match=r"99 occurs in the columns 'cost', 'scale'.*missing="):
        read(table, reward="cost", missing=99)


def test_a_model_remembers_what_means_no_value(table, tmp_path):
    table.loc[5, "scale"] = 99
    table.to_csv(tmp_path / "logs.csv", index=False)
    logs = pump_logs(table, missing={"scale": [99]})
    mcesid.fit(logs, penalty=1.0).save(tmp_path / "model")
    assert facts(mcesid.load(tmp_path / "model").read_logs(tmp_path / "logs.csv")) == facts(logs)


@pytest.mark.parametrize("mark", ["NA", "n/a", "#N/A", "."])
def test_a_mark_among_whole_numbers_is_empty(rng, table, read, mark):
    is_marked = at_random(rng, table, 0.02)
    marked = read(table.assign(scale=table.scale.astype(str).mask(is_marked, mark)))
    assert facts(marked) == facts(read(table.assign(scale=table.scale.mask(is_marked))))


@pytest.mark.parametrize("word", ["#DIV/0!", "90+", "none"])
def test_a_word_among_numbers_is_refused_with_its_place(table, read, word):
    table = table.astype({"scale": str})
    table.loc[30, "scale"] = word
    with pytest.raises(InputError, match=r"has .* in episode 2, step [56].*categorical=") as error:
        read(table)
    assert word in str(error.value)
    assert word in read(table, categorical="scale").states


def test_a_word_among_a_covariates_numbers_is_refused(table):
    ages = (table.pump + 20).astype(str).replace("90", "90+")
    with pytest.raises(InputError, match=r"'age' holds numbers, but has '90\+' in row 840"):
        pump_logs(table.assign(age=ages), covariates="age")


def test_a_word_for_no_action_on_last_rows_leaves_the_numbers(table, read):
    doses = (table.work == "clean").astype(int).astype(str).mask(table.week == 11, "end")
    assert read(table.assign(work=doses)).actions == [0, 1]


@pytest.mark.parametrize("slip", ["Clean", "clean.", "CLEAN"])
@pytest.mark.parametrize("share", [0.02, 0.5])
def test_one_label_in_two_spellings(rng, table, read, slip, share):
    is_slip = (table.work == "clean") & (table.week < 11)
    is_slip &= is_slip.cumsum() <= share * is_slip.sum()
    slipped = table.assign(work=table.work.mask(is_slip, slip))
    with pytest.raises(InputError, match=r"'work' has both.*categorical="):
        read(slipped)
    assert len(read(slipped, categorical="work").actions) == 3
    assert facts(read(slipped, action_space=["clean", "run"])) == facts(read(table))


def test_episodes_and_outcomes_in_two_spellings(table):
    names = "pump " + table.pump.astype(str)
    with pytest.raises(InputError, match="'pump 0' and 'Pump 0'"):
        pump_logs(table.assign(pump=names.mask(table.index == 3, "Pump 0")))
    how = pd.Series(["sold", "Sold"] * 60, table.index[table.week == 11])
    with pytest.raises(InputError, match="'Sold' and 'sold'"):
        pump_logs(table.assign(how=how), outcome="how", ending="action")


def test_a_large_vocabulary_keeps_its_cases():
    words = [f"{initial}word{index}" for index in range(150) for initial in "aA"]
    assert len(Logs.from_frame({"word": words}, observation="word").states) == 300


def test_a_label_is_matched_where_only_one_fits(table):
    model = mcesid.fit(pump_logs(table), penalty=1.0)
    assert (model.predict(1, "CLEAN") == model.predict(1, "clean")).all()
    table.loc[table.index[table.work == "clean"][::2], "work"] = "Clean"
    with pytest.raises(InputError, match="'CLEAN' is unknown"):
        mcesid.fit(pump_logs(table, categorical="work"), penalty=1.0).predict(1, "CLEAN")


@pytest.fixture
def competing(rng):
    table = ward(rng, 300)
    status = table.died * rng.integers(1, 3, len(table))
    return table.assign(status=status, died=status == 1, moved=status == 2)


def test_a_status_on_every_row(competing, read):
    keywords = WARD_COLUMNS | {"outcome": "status", "ending": "action"}
    with pytest.raises(InputError, match=r"'status' has.*terminated="):
        read(competing, **keywords)
    expected = facts(read(competing, **keywords, missing={"status": 0}))
    assert list(expected[2]) == [1, 2]
    assert facts(read(competing, **keywords, terminated="status")) == expected
    assert facts(read(competing, **keywords, terminated=["died", "moved"])) == expected


def test_several_columns_of_endings_name_the_outcomes(competing, read):
    named = competing.assign(how=competing.status.map({1: "died", 2: "moved"}))
    keywords = WARD_COLUMNS | {"ending": "action"}
    expected = facts(read(named, **keywords, outcome="how"))
    assert facts(read(named, **keywords, terminated=["died", "moved"])) == expected


def test_an_ending_among_the_observations(competing, read):
    keywords = WARD_COLUMNS | {"observation": ["fever", "died"], "terminated": "died"}
    with pytest.raises(InputError, match="'died' both marks the endings"):
        read(competing, **keywords)
    assert len(read(competing, **keywords, ending="state").states) == 4


def test_columns_named_episode_and_step_are_used(table, read):
    named = table.rename(columns={"pump": "Episode", "week": "step"})
    newest_first = named.sort_values(["Episode", "step"], ascending=[True, False])
    assert facts(read(newest_first, episode=None, step=None)) == facts(read(table))
    assert read(named, episode=[], step=[]).n_transitions == len(table) - 1
