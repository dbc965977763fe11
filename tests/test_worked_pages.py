"""Each worked page runs as typed, and its answer agrees with its simulator's truth."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from manual import ROOT, broken_links, run_page

STANDARD_ERRORS = 3.5
BUDGET_OVERSHOOT = 0.03  # a share, since uses are counted on the model

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*thin evidence:mcesid.McesidWarning"),
    pytest.mark.usefixtures("manual_files"),
    pytest.mark.slow,
]


def worked(name, simulated):
    """The names that the page defines, and those of its simulator."""
    page = ROOT / "docs/worked" / f"{name}.md"
    assert broken_links(page) == []
    names = run_page(page)
    assert Path(f"{name}.png").exists()
    return names, runpy.run_path(f"examples/simulate_{simulated}.py")


def agrees(truth, value, lower, upper):
    """Whether the 95% interval holds the truth, once each side is stretched."""
    stretch = STANDARD_ERRORS / 1.96
    return value - stretch * (value - lower) <= truth <= value + stretch * (upper - value)


def test_the_cohort():
    page, simulator = worked("cohort", "cohort")
    strategies = {
        "never": lambda pressure, visit: False,
        "always": lambda pressure, visit: True,
        "from 140": lambda pressure, visit: pressure >= 140,
        "after a year": lambda pressure, visit: visit >= 2,
    }
    for name, strategy in strategies.items():
        estimate = page["table"].loc[name, ["value", "lower", "upper"]]
        assert agrees(simulator["true_risk"](strategy), *estimate), name


def test_the_stock():
    page, simulator = worked("stock", "shops")
    plan = page["plan"]
    most_logged = max(page["model"].states)

    def planned_order(stock, week):
        return plan.act({"stock": stock.clip(max=most_logged), "step": np.full(len(stock), week)})

    profit, deliveries = simulator["true_totals"](planned_order)
    usual_profit, _ = simulator["true_totals"](None)
    assert profit - usual_profit > plan.lower_bound > 0
    assert deliveries == pytest.approx(7, rel=BUDGET_OVERSHOOT)
    assert plan.act({"stock": [2, 2], "step": [3, 25]}).tolist() == [16, 0]


def test_the_panel():
    page, simulator = worked("panel", "panel")
    takes_drug = {"never": [0, 0, 0], "from moderate": [0, 1, 1], "always": [1, 1, 1]}
    for name, by_stage in takes_drug.items():
        estimate = page["table"].loc[name, ["value", "lower", "upper"]]
        assert agrees(simulator["true_risk"](by_stage, years=8), *estimate), name


def test_the_sequences():
    page, simulator = worked("sequences", "listeners")

    def planned_offer(song, position):
        return page["plan"].act({"song": song, "step": np.full(len(song), position)})

    forecast = page["forecast"]
    assert agrees(simulator["true_saves"](planned_offer), forecast.value, *forecast.interval)
    assert forecast.interval[0] > simulator["true_saves"](None)


def test_the_loop():
    page, simulator = worked("loop", "loop")
    for figure in "gain", "time_constant", "dead_time":
        assert agrees(simulator[figure.upper()], *page["plant"].intervals.loc[figure]), figure
    assert page["forecast"].difference_interval[1] < 0
