"""The reward that a discrete model learns, and the plans that rest on it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mcesid
from helpers import STANDARD_ERRORS, seed_from
from mcesid import DiscreteModel, Logs

NEARLY_EXACT = 1e-5
SHELF, WEEKS = 12, 20
ORDERS = np.array([0, 3, 6])
pytestmark = pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")


def learnt(rows, **keywords):
    logs = Logs.from_frame(
        rows, observation="s", action="a", next_observation="n", reward="reward", **keywords
    )
    return mcesid.fit(logs, penalty=1.0)._data.learnt_reward


def random_steps(rng, size, states=10):
    return pd.DataFrame(rng.integers([states, 3, states], size=(size, 3)), columns=["s", "a", "n"])


def test_an_exact_sum_of_a_state_and_an_action_holds_for_pairs_that_were_never_logged(rng):
    of_states, of_actions = rng.normal(size=10), rng.normal(size=3)
    rows = random_steps(rng, 600).query("s != 4 or a != 1")
    reward = learnt(rows.assign(reward=of_states[rows.s] + of_actions[rows.a]))
    assert_allclose(reward.for_row, of_states[:, None] + of_actions, atol=NEARLY_EXACT)
    assert not reward.on_arrival.any()


def test_a_reward_on_arrival_is_found(rng):
    of_arrivals, of_actions = rng.normal(size=10), rng.normal(size=3)
    rows = random_steps(rng, 600)
    reward = learnt(rows.assign(reward=of_arrivals[rows.n] + of_actions[rows.a]))
    paid = reward.for_row[..., None] + reward.on_arrival
    assert_allclose(paid, np.tile(of_actions[:, None] + of_arrivals, (10, 1, 1)), atol=NEARLY_EXACT)


def test_a_smooth_reward_is_learnt_better_than_by_each_pairs_mean(rng):
    rows = random_steps(rng, 900, states=60)
    truth = np.outer(np.linspace(0, 2, 60) ** 2, [1, 0.5, -0.5])
    reward = learnt(rows.assign(reward=truth[rows.s, rows.a] + rng.normal(size=len(rows))))
    error_of_means = (180 / len(rows)) ** 0.5
    assert np.sqrt(np.mean((reward.for_row - truth) ** 2)) < error_of_means / 2


def test_the_interval_allows_for_a_pair_whose_exact_reward_was_never_logged(rng):
    amounts = rng.normal(size=(10, 3))
    rows = random_steps(rng, 900).query("s != 4 or a != 1")
    rows = rows.assign(reward=amounts[rows.s, rows.a])
    logs = Logs.from_frame(rows, observation="s", action="a", next_observation="n", reward="reward")
    model = mcesid.fit(logs, penalty=1.0)
    logged, unlogged = (model.what_if(action, initial=4, horizon=1) for action in (0, 1))
    assert_allclose(logged.interval, amounts[4, 0], atol=1e-3)
    assert np.ptp(unlogged.interval) > 2 * amounts.std()
    assert abs(unlogged.value - amounts[4, 1]) < STANDARD_ERRORS * np.ptp(unlogged.interval) / 3.92


def week(stock, order, demand):
    """What does not fit on the shelf is paid for and lost."""
    sold = np.minimum(stock, demand)
    return np.minimum(stock - sold + order, SHELF), 3.0 * sold - order - 2 * (order > 0)


@pytest.mark.slow
def test_a_shop_with_a_logged_profit_is_not_told_to_sell_from_an_empty_shelf(rng):
    stock, order, demand = np.meshgrid(range(SHELF + 1), ORDERS, range(6), indexing="ij")
    reached, profit = week(stock, order, demand)
    shop = DiscreteModel.from_matrix(np.eye(SHELF + 1)[reached].mean(axis=2), initial=6)
    practice = np.where(np.arange(SHELF + 1)[:, None] < 3, [0.2, 0.6, 0.2], [0.8, 0.15, 0.05])
    question = {"reward": profit.mean(axis=2), "horizon": WEEKS}
    usual = shop.what_if(practice, **question).value
    possible = shop.plan(**question).value - usual
    shares = []
    for _ in range(8):
        rows, held = [], 6
        for _ in range(400):
            action = rng.choice(3, p=practice[held])
            rows.append((held, action, *week(held, ORDERS[action], rng.integers(6))))
            held = rows[-1][2]
        frame = pd.DataFrame(rows, columns=["stock", "order", "next", "reward"])
        logs = Logs.from_frame(
            frame, observation="stock", action="order", reward="reward", state_space=SHELF + 1
        )
        plan = mcesid.fit(logs).plan(horizon=WEEKS)
        gain = shop.what_if(plan, **question).value - usual
        assert plan.lower_bound < gain
        shares.append(gain / possible)
    assert np.mean(shares) > 0.6


def test_an_action_that_a_well_logged_state_never_showed_is_not_chosen_there(rng):
    """Selling pays wherever it was logged, and it never was in the empty state."""
    system = DiscreteModel.from_matrix(rng.dirichlet(np.ones(3), (3, 2)))
    practice = np.array([[1.0, 0.0], [0.5, 0.5], [0.5, 0.5]])
    model = mcesid.fit(system.simulate(practice, horizon=10, episodes=50, seed=seed_from(rng)))
    selling = np.tile([0.0, 5.0], (3, 1))
    assert model.plan(reward=selling).table.action.tolist() == [0, 1, 1]
    assert model.plan(reward=selling, caution=0).table.action.tolist() == [1, 1, 1]


def test_the_margin_allows_for_a_disaster_that_the_planned_pair_never_showed():
    """Both actions lead back to 0, but a third once led to a ruinous state."""
    actions = np.tile([0, 1], 40)
    rows = pd.DataFrame({"episode": np.arange(80), "s": 0, "a": actions, "n": 0})
    ruins = pd.DataFrame({"episode": np.arange(80, 100), "s": 0, "a": 2, "n": 1})
    logs = Logs.from_frame(
        pd.concat([rows, ruins]), observation="s", action="a", next_observation="n"
    )
    reward = np.array([0.0, 1.0, 0.0])[:, None] + [0.0, -100.0]
    model = mcesid.fit(logs, terminal=[1], penalty=1e-3)
    plan = model.plan(reward=np.tile(reward, (2, 1, 1)), horizon=1)
    # A half logged the planned pair about 20 times, and the plan adds 0.6 of a use to practice's.
    assert plan.difference - plan.lower_bound > 100 * 0.6 / 30
