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


def test_a_known_models_runs_are_joined_only_in_print():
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


def threshold_plan(rng, without_go, is_allowed=lambda x, go: x >= 0):
    """Going on pays from 10 up. `without_go` has a count of logged steps that never went."""
    steps = [without_go.get(x, 200) for x in range(30)]
    rows = pd.DataFrame({"x": rng.permutation(np.repeat(range(30), steps))})
    rows["go"] = (rng.random(len(rows)) < 0.05) & ~rows.x.isin(without_go)
    rows.loc[rows[~rows.x.isin(without_go)].drop_duplicates("x").index, "go"] = True
    rows = rows.astype(int).assign(next_x=0, episode=range(len(rows)))
    logs = Logs.from_frame(rows, observation="x", action="go", next_observation="next_x")
    return mcesid.fit(logs).plan(
        reward=lambda x, go: go * (x - 9.5),
        horizon=1,
        allowed=is_allowed,
        initial=np.full(30, 1 / 30),
    )


def going(plan):
    return np.flatnonzero(plan.table.action).tolist()


def test_a_rule_carries_an_action_across_a_gap_that_chance_explains(rng):
    plan = threshold_plan(rng, {15: 8, 16: 8})
    assert going(plan) == list(range(10, 30))
    assert plan.table.times_logged[15] == 0
    assert plan.act({"x": 15, "step": 0}) == 0


def test_a_rule_keeps_out_of_a_telling_gap_an_edge_and_what_is_not_allowed(rng):
    plan = threshold_plan(rng, {15: 400, 20: 8, 29: 8}, lambda x, go: (x != 20) | (go == 0))
    assert going(plan) == sorted(set(range(10, 29)) - {15, 20})


def test_a_near_tie_is_joined_to_its_neighbours_and_a_clear_choice_is_not(rng):
    rows = pd.DataFrame({"x": rng.integers(20, size=4000), "go": rng.integers(2, size=4000)})
    worth = np.where(np.arange(20) == 5, -0.001, np.where(np.arange(20) == 12, -1, 1))
    model = mcesid.fit(Logs.from_frame(rows, observation="x", action="go"))
    plan = model.plan(reward=np.outer(worth, [0, 1]), horizon=1, initial=np.full(20, 1 / 20))
    assert plan.act({"x": 5, "step": 0}) == 0
    assert going(plan) == sorted(set(range(20)) - {12})
    assert plan.table_loss == pytest.approx(0.001 / 20)


def test_a_rule_that_cannot_meet_the_budget_says_so_and_is_not_applied(tmp_path):
    """A repair buys a free step. With none, the machine breaks and needs one at every step."""
    law = np.eye(3)[[[2, 1], [0, 0], [2, 2]]]
    model = DiscreteModel.from_matrix(law, initial=0, action_space=["run", "repair"])
    allowed = np.array([[True, True], [True, False], [False, True]])
    plan = model.plan(reward=np.zeros((3, 2)), horizon=5, allowed=allowed, budget={"repair": 2})
    plan.save(tmp_path / "plan")
    for twin in (plan, mcesid.load(tmp_path / "plan")):
        assert twin.act({"state": 0, "step": [0, 2, 4]}).tolist() == ["repair", "repair", "run"]
        assert "uses more than the budget" in twin.rule
        with pytest.raises(mcesid.InputError, match="Give act a column 'step'"):
            twin.act({"state": 0})


def test_a_budget_is_counted_from_the_starts_of_the_logs_that_are_given(rng):
    def logs_from(state):
        actions = rng.integers(2, size=(200, 3))
        return Logs.from_arrays(np.full((200, 4), state), actions, state_space=2)

    mostly_low = Logs.from_arrays(
        np.repeat(np.arange(400)[:, None] // 380, 4, axis=1), rng.integers(2, size=(400, 3))
    )
    model = mcesid.fit(mostly_low)
    plan = model.plan(logs_from(1), lambda state, action: 1.0 * state * action, budget={1: 1})
    assert plan.act({"state": 1, "step": range(3)}).sum() <= 1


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
    assert "x from 2 and y from 1 and kind other than 'q': go 1" in lines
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


def test_a_huge_penalty_on_one_action_does_not_blur_the_choice_among_the_others(rng):
    actions = rng.choice(3, size=(300, 2), p=[0.8, 0.1, 0.1])
    model = mcesid.fit(Logs.from_arrays(rng.integers(2, size=(300, 3)), actions))
    plan = model.plan(reward=np.tile([1.0, 1.1, -1e12], (2, 1)))
    assert plan.act({"state": [0, 1], "step": 0}).tolist() == [1, 1]


def test_a_few_episodes_with_no_noise_do_not_prove_the_whole_gain():
    logs = Logs.from_arrays(np.zeros((14, 101), int), np.tile([0, 1], (14, 50)))
    plan = mcesid.fit(logs, logging_policy=np.full((1, 2), 0.5)).plan(reward=np.eye(2)[1:])
    assert plan.difference == pytest.approx(50)
    assert plan.lower_bound == pytest.approx(50 * (1 - 3 / (7 + 3)))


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
