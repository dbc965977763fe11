"""A discrete plan's rule as ranges, its charts, and budgets of several limits."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import mcesid
from mcesid import DiscreteModel, Logs
from mcesid.plots.drawing import draw

pytestmark = pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")


def staying(states, actions, **spaces):
    return DiscreteModel.from_matrix(np.eye(states)[:, None].repeat(actions, axis=1), **spaces)


def test_runs_of_ordered_states_are_joined_only_in_print():
    best = np.array([0] * 8 + [1] * 5 + [2] + [1] * 2)
    model = staying(16, 3, action_space=["run", "service", "sell"])
    plan = model.plan(reward=np.eye(3)[best], horizon=2)
    assert plan.rule.splitlines() == [
        "state up to 7: run",
        "state 8 to 12: service",
        "state 13: sell",
        "state from 14: service",
    ]
    assert len(plan.table) == 16
    assert plan.act([0, 13]).tolist() == ["run", "sell"]
    assert plan.act(8) == "service"


@pytest.fixture
def grid_plan(rng):
    size = 4000
    rows = pd.DataFrame({"x": rng.random(size) * 4, "y": rng.integers(3, size=size)})
    rows = rows.assign(kind=rng.choice(["p", "q", "r"], size), go=rng.integers(2, size=size))
    logs = Logs.from_frame(
        rows, observation=["x", "y", "kind"], action="go", bins={"x": [0, 1, 2, 3, 4]}
    )
    return mcesid.fit(logs, family="discrete").plan(
        reward=lambda x, y, kind, go: 99.0 * (go == ((x > 2) & (y > 0) & (kind != "q"))), horizon=1
    )


def test_a_grid_is_joined_into_boxes_in_the_logs_units(grid_plan):
    lines = [line.partition(" (")[0] for line in grid_plan.rule.splitlines()]
    assert "x from 2 and y from 1 and kind other than 'q': 1" in lines
    assert len(lines) == 4
    rows = {"x": [1.99, 2, 50, 3], "y": 2, "kind": ["p", "p", "R", "q"]}
    assert grid_plan.act(rows).tolist() == [0, 1, 1, 0]


def test_a_grid_is_drawn_as_a_panel_for_each_value_of_the_other_columns(grid_plan):
    (chart,) = grid_plan._charts()
    assert [plot.title for plot in chart.plots[1::2]] == [
        f"the plan's rule, kind {kind}" for kind in "pqr"
    ]
    assert chart.plots[1].marks[0].values.tolist() == [[0, 0, 0, 0], [0, 0, 1, 1], [0, 0, 1, 1]]
    assert len(draw(chart).axes) == 6


def test_a_long_rule_shows_its_largest_ranges_and_counts_the_rest():
    plan = staying(100, 2).plan(reward=np.eye(2)[np.arange(100) % 2], horizon=1)
    assert plan.rule.endswith("The table has 70 more ranges.")


def test_a_terminal_state_has_no_action():
    plan = staying(3, 2, terminal=[2]).plan(reward=np.eye(2)[[0, 1, 0]], horizon=2)
    assert plan.act({"state": [0, 1, 2]}).tolist() == [0, 1, None]


@pytest.mark.parametrize("budget", [{1: 1.5}, {1: 1.5, 2: 1.0}, {(1, 2): 2.0}], ids=str)
def test_a_budget_is_spent_nearly_as_a_linear_program_would(rng, budget):
    states, steps = 40, 6
    law = rng.dirichlet(np.ones(states), (states, 3))
    reward = rng.random((states, 3)) + [0, 0.5, 0.5]  # noqa: RUF005
    plan = DiscreteModel.from_matrix(law).plan(reward=reward, horizon=steps, budget=budget)

    leaving = np.kron(np.eye(steps), np.eye(states).repeat(3, axis=1))
    arriving = np.kron(np.eye(steps, k=-1), law.reshape(-1, states).T)
    usage = [np.tile(np.isin(range(3), key), steps * states) for key in budget]
    program = linprog(
        -np.tile(reward.ravel(), steps),
        A_ub=usage,
        b_ub=list(budget.values()),
        A_eq=leaving - arriving,
        b_eq=(np.arange(steps * states) < states) / states,
    )
    assert 0.99 * -program.fun < plan.value <= -program.fun + 1e-3
    assert np.all(np.array(list(plan.uses.values())) <= np.array(list(budget.values())) + 1e-3)
