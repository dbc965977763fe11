"""An empty cell is an unknown. It never loses a row's ending, its reward or its other columns."""

import numpy as np
import pandas as pd
import pytest

import mcesid
from everyday import (
    DEATHS,
    PUMP_COLUMNS,
    WARD_COLUMNS,
    assert_covers,
    at_random,
    cost_of_never_cleaning,
    pump_logs,
    pumps,
    risk,
    ward,
)
from helpers import facts, written
from mcesid import InputError, Logs, McesidWarning
from mcesid.logs.logs import transitions_of

FAMILIES = ["discrete", "factored"]
WIDEST_RISK = 0.08
EXACT = 1e-9


def with_drop_outs(rng, table):
    """Those with a fever leave more often, and their last day's result is unknown."""
    leaves = rng.random(len(table)) < np.where(table.fever == 1, 0.3, 0.05)
    has_left = pd.Series(leaves).groupby(table.patient).cumsum() - leaves > 0
    return table.assign(died=table.died.mask(leaves))[~has_left]


def with_rows_of_death(table):
    """Death as a last observation, on the day after."""
    deaths = table[table.died == 1].assign(day=table.day + 1, fever=2, drug=np.nan)
    rows = pd.concat([table.assign(died=0), deaths]).query("day < 5")
    return rows.sort_values(["patient", "day"], ignore_index=True)


def blanked(rng, table, column, rows, share):
    return table.assign(**{column: table[column].mask(rows & at_random(rng, table, share))})


BLANKINGS = {
    "drop-outs": with_drop_outs,
    "no reading on the day of death": lambda rng, t: blanked(rng, t, "fever", t.died == 1, 0.5),
    "no action on the day of death": lambda rng, t: blanked(rng, t, "drug", t.died == 1, 0.5),
    "no reading if untreated": lambda rng, t: blanked(rng, t, "fever", t.drug == 0, 0.5),
    "no reading at random": lambda rng, t: blanked(rng, t, "fever", True, 0.3),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("blanking", BLANKINGS)
def test_a_risk_is_right_despite_empty_cells(rng, family, blanking):
    table = BLANKINGS[blanking](rng, ward(rng, 8000))
    model = mcesid.fit(Logs.from_frame(table, **DEATHS), family=family)
    assert_covers(model.what_if("logged"), risk(), WIDEST_RISK)
    assert_covers(model.what_if(0), risk(0), 1.5 * WIDEST_RISK)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("share", [0, 0.4])
def test_empty_cells_among_the_living_do_not_raise_the_risk(rng, family, share):
    table = with_rows_of_death(ward(rng, 8000))
    table = blanked(rng, table, "fever", table.died == 0, share)
    model = mcesid.fit(Logs.from_frame(table, **DEATHS), family=family)
    assert_covers(model.what_if("logged", horizon=4), risk(days=4), WIDEST_RISK)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_arrival_that_may_have_ended_is_no_survival(rng, family, tmp_path):
    """Half of the visits end on each page after the first, and half of the pages are unsure."""
    lengths = 1 + rng.geometric(0.5, 10_000)
    table = pd.DataFrame({"visit": np.arange(10_000).repeat(lengths)})
    table["page"] = rng.integers(3, size=len(table))
    table["left"] = 1.0 * (table.visit != table.visit.shift(-1))
    is_lost = at_random(rng, table, 0.5) & table.visit.duplicated()
    table = table.assign(left=table.left.mask(is_lost))
    table = table[is_lost.groupby(table.visit).cumsum() <= is_lost]
    logs = Logs.from_frame(table, episode="visit", observation="page", terminated="left")
    model = mcesid.fit(logs, family=family)
    question = {"reward": lambda page: 1 + 0 * page, "horizon": 30}
    assert_covers(model.what_if(**question), 2, 0.3)
    model.save(tmp_path / "model")
    assert mcesid.load(tmp_path / "model").what_if(**question).value == pytest.approx(2, abs=0.2)


def test_counted_logs_keep_their_endings_too(rng, tmp_path):
    table = with_drop_outs(rng, ward(rng, 8000))
    table = blanked(rng, table, "fever", table.died == 1, 0.5)
    logs = mcesid.reduce_logs(written(table, tmp_path, 3), **DEATHS)
    assert transitions_of(logs).ending_steps == pytest.approx(table.died.sum())
    assert_covers(mcesid.fit(logs).what_if("logged"), risk(), WIDEST_RISK)


def test_counted_logs_that_would_lose_rewards_are_refused(rng, tmp_path):
    table = pumps(rng)
    table = blanked(rng, table, "scale", table.cost > 30, 0.5)
    logs = mcesid.reduce_logs(written(table, tmp_path, 3), **PUMP_COLUMNS, reward="cost")
    with pytest.raises(InputError, match="use read_logs"):
        mcesid.fit(logs)
    mean_cost = table.cost.sum() / 200
    assert_covers(mcesid.fit(pump_logs(table)).what_if("logged"), mean_cost, 0.2 * mean_cost)


@pytest.mark.parametrize("family", FAMILIES)
def test_empty_cells_in_one_column_leave_the_others(rng, family):
    table = pumps(rng, 400)
    table["noise"] = np.where(at_random(rng, table, 0.5), np.nan, rng.integers(2, size=len(table)))
    model = mcesid.fit(pump_logs(table, observation=["scale", "noise"]), family=family)
    forecast = model.what_if("run")
    assert forecast.marginal("scale").iloc[0, 0] == pytest.approx(1, abs=EXACT)
    assert_covers(forecast, cost_of_never_cleaning(20), 60)
    assert "missing at random" in model.summary()


def test_filling_in_makes_no_new_move_possible(rng):
    table = pumps(rng)
    logged = transitions_of(pump_logs(blanked(rng, table, "scale", True, 0.4), reward=None))
    whole = transitions_of(pump_logs(table))
    assert set(logged.entries[0]) <= set(whole.entries[0])


@pytest.mark.parametrize("trial", range(8))
@pytest.mark.parametrize("form", [lambda table: table, with_rows_of_death], ids=["action", "state"])
def test_blanking_at_random_changes_no_ending_and_no_start(rng, trial, form):
    rng = rng.spawn(trial + 1)[-1]
    table = form(ward(rng, 300)).assign(first=lambda rows: 1 * (rows.day == 0))
    table["paid"] = rng.integers(1, 9, len(table))
    columns = WARD_COLUMNS | {
        "observation": ["fever", "first"],
        "reward": "paid",
        "terminated": "died",
    }
    whole = Logs.from_frame(table, **columns)
    for column in rng.choice(["fever", "first", "drug", "paid"], rng.integers(1, 4), replace=False):
        table = blanked(rng, table, column, True, rng.uniform(0.05, 0.4))
    logs = Logs.from_frame(table, **columns)
    assert logs.to_frame().terminated.sum() == whole.to_frame().terminated.sum()
    assert logs.n_episodes == whole.n_episodes
    filled = transitions_of(logs)
    assert filled.ending_steps == table.died.sum()
    assert len(filled.first_segments) == 300
    assert {logs.states[state][1] for state in np.flatnonzero(filled.initial())} == {1}


def test_the_padding_of_a_wide_table_is_no_part_of_an_episode(rng):
    table = with_rows_of_death(ward(rng, 200))
    every_day = pd.MultiIndex.from_product([range(200), range(7)], names=["patient", "day"])
    padded = table.set_index(["patient", "day"]).reindex(every_day).reset_index()
    assert facts(Logs.from_frame(padded, **DEATHS)) == facts(Logs.from_frame(table, **DEATHS))


def test_an_empty_flag_is_false_where_none_says_so(rng):
    table = ward(rng, 200)
    ticked = table.assign(died=table.died.replace(0, np.nan))
    rows, expected = (Logs.from_frame(either, **DEATHS).to_frame() for either in (ticked, table))
    assert rows.equals(expected)


@pytest.mark.parametrize("column", ["patient", "day"])
def test_a_row_that_cannot_be_placed_is_refused(rng, column):
    table = ward(rng, 20)
    with pytest.raises(InputError, match=f"'{column}' is empty in row 7"):
        Logs.from_frame(table.assign(**{column: table[column].mask(table.index == 7)}), **DEATHS)
    footer = pd.concat([table, pd.DataFrame({"note": ["Simulated"]})], ignore_index=True)
    assert facts(Logs.from_frame(footer, **DEATHS)) == facts(Logs.from_frame(table, **DEATHS))


@pytest.mark.parametrize("column", ["work", "cost"])
def test_cells_that_are_empty_for_nothing_are_refused(rng, column):
    table = pumps(rng)
    table = table.assign(**{column: table[column].mask(table.work == "run")})
    with pytest.raises(InputError, match=f"'{column}'.*may mean.*missing="):
        pump_logs(table)
    assert pump_logs(table, missing={column: ""}).n_episodes == 200


def test_what_the_logs_cannot_show_draws_a_warning(rng):
    table = ward(rng, 300)
    for rows, message in ((table.died == 1, "end episodes"), (table.day == 0, "first rows")):
        with pytest.warns(McesidWarning, match=f"'fever' is empty in all the .*{message}"):
            transitions_of(Logs.from_frame(blanked(rng, table, "fever", rows, 1), **DEATHS))
    with pytest.warns(McesidWarning, match=r"empty in \d+% of its rows"):
        transitions_of(Logs.from_frame(blanked(rng, table, "fever", True, 0.7), **DEATHS))
    with pytest.warns(McesidWarning, match="Rows are missing at"):
        Logs.from_frame(table[table.day != 2], **DEATHS)
    with pytest.raises(InputError, match="never filled in two consecutive rows"):
        mcesid.fit(Logs.from_frame(blanked(rng, table, "fever", table.day % 2 == 1, 1), **DEATHS))
