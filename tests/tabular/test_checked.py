"""Values checked against the logs, their intervals, and the warnings that go with them."""

import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import dense_decisions as dense
import mcesid
from helpers import STANDARD_ERRORS, counts_of, random_system, seed_from, without_logs, written
from mcesid import DiscreteModel, Logs, McesidWarning
from mcesid.base.kernels import make_team
from mcesid.logs.logs import transitions_of
from mcesid.tabular.evaluation.counts import CHECK_PRIOR, RewardEstimate, TransitionCounts
from mcesid.tabular.evaluation.estimator import OffPolicyEstimator
from mcesid.tabular.evaluation.objective import Objective
from mcesid.tabular.rewards import tabulate_reward
from reference import random_policy

ALGEBRA = 1e-8
FINITE_DIFFERENCE = 1e-6
SAMPLED = 0.1  # relative error of a width that comes from a sample of the rows
STEPS = 5
DISCOUNT = 0.9

quietly = pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")


def fitted(logs, **options):
    return mcesid.fit(logs, penalty=1.0, lookahead=0, **options)


@pytest.fixture
def logs(rng):
    system = random_system(rng, 4, 2, terminal=[3])
    return system.simulate(random_policy(rng, 4, 2), horizon=6, episodes=80, seed=seed_from(rng))


def live_matrix(model):
    matrix = model.transition_matrix()
    matrix[model.terminal] = 0
    return matrix


@quietly
@pytest.mark.parametrize("layout", ["structured", "dense", "sparse"])
@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize("is_pairwise", [False, True])
def test_values_and_intervals_match_dense_algebra(
    rng, logs, layout, varies, is_pairwise, monkeypatch
):
    monkeypatch.setattr("mcesid.tabular.evaluation.objective._most_total", lambda *_: np.inf)
    counts = counts_of(logs)
    options = {}
    if layout != "structured":
        options["features"] = rng.normal(size=(4, 2, 4, 3))
    if layout == "sparse":
        options["support"] = (counts > 0) | np.eye(4, dtype=bool)[:, None]
    model = fitted(logs, **options)
    policy = random_policy(rng, STEPS if varies else 1, 4, 2)
    reward = rng.normal(size=(4, 2, 4 if is_pairwise else 1)) + rng.normal(size=4)
    forecast = model.what_if(
        policy, horizon=STEPS, reward=reward, discount=DISCOUNT, baseline="logged", logs=logs
    )
    uses = counts.sum(axis=2) + 1e-300
    logging_policy = (uses / uses.sum(axis=1, keepdims=True))[None]
    starts = model.initial

    def firsts(law, weight, logging_policy=logging_policy):
        target_values = dense.totals_of(law, policy, reward, STEPS, DISCOUNT)
        baseline_values = dense.totals_of(law, logging_policy, reward, STEPS, DISCOUNT)
        return target_values - weight * baseline_values

    def practice_slopes(law, weight):
        worth = dense.slopes(
            lambda baseline: starts @ firsts(law, weight, baseline), logging_policy
        )
        return worth - (logging_policy * worth).sum(axis=2, keepdims=True)

    def anchored(law, weight):
        logged = transitions_of(logs)
        steps = np.column_stack([logged.source, logged.action, logged.next])
        of_policy, of_practice = (
            dense.anchor(law, counts, steps, starts, table, reward, STEPS, DISCOUNT)
            for table in (policy, logging_policy)
        )
        corrections, influences = of_policy - weight * of_practice
        slopes = practice_slopes(law, weight)[0] / uses.sum(axis=1, keepdims=True)
        influences += slopes[logged.source, logged.action]
        sums = np.bincount(logged.segment, influences, logs.n_episodes)
        sums += firsts(law, weight)[logged.first_state] / len(sums)
        widening = (stats.t.ppf(0.975, len(sums) - 1) / 1.96) ** 2
        return corrections.sum(), len(sums) * sums.var(ddof=1) * widening

    def other_variance(law, weight):
        values = firsts(law, weight)
        worth = practice_slopes(law, weight)
        policy_variance = ((logging_policy * worth**2).sum(axis=2) / (uses.sum(axis=1) + 1)).sum()
        return starts @ (values - starts @ values) ** 2 / logs.n_episodes + policy_variance

    found = [
        (forecast.value, *forecast.interval),
        (forecast.difference, *forecast.difference_interval),
    ]
    for weight, actual in enumerate(found):
        expected = dense.interval(
            lambda law, w=weight: starts @ firsts(law, w),
            live_matrix(model),
            counts,
            partial(other_variance, weight=weight),
            partial(anchored, weight=weight),
        )
        assert_allclose(actual, expected, atol=ALGEBRA)
    unchecked = without_logs(model).what_if(policy, horizon=STEPS, reward=reward, discount=DISCOUNT)
    assert forecast.model_value == unchecked.value


def test_the_slope_in_each_transition_matches_finite_differences(rng, logs):
    model = fitted(logs)
    policy = random_policy(rng, STEPS, 4, 2)
    reward = rng.normal(size=(4, 2, 4))
    data = model._data
    counts = counts_of(logs)
    rewards = RewardEstimate(tabulate_reward(data, reward, STEPS))
    estimator = OffPolicyEstimator(
        TransitionCounts(data, transitions_of(logs)),
        Objective(rewards, STEPS, DISCOUNT, None),
        [data.target_policy(policy, None, STEPS, "policy")],
        make_team(),
    )
    law = counts + CHECK_PRIOR * live_matrix(model)
    law /= counts.sum(axis=2, keepdims=True) + CHECK_PRIOR
    entries = estimator.sample.posterior
    rows = estimator.sample.rows[entries.place]
    slopes = estimator._derivatives[0][0].in_posterior
    for row, result, slope in zip(rows, entries.result, slopes, strict=True):
        step = np.zeros_like(law)
        step[(*divmod(row, 2), result % 4)] = 1e-5
        up, down = (
            model.initial @ dense.totals_of(law + shift, policy, reward, STEPS, DISCOUNT)
            for shift in (step, -step)
        )
        assert slope == pytest.approx((up - down) / 2e-5, abs=FINITE_DIFFERENCE)


@quietly
@pytest.mark.slow
def test_a_sample_of_rows_gives_nearly_the_exact_interval(rng, monkeypatch):
    system = random_system(rng, 300, 8)
    logs = system.simulate(
        random_policy(rng, 300, 8), horizon=20, episodes=500, seed=seed_from(rng)
    )
    ask = partial(
        fitted(logs).what_if,
        random_policy(rng, 300, 8),
        horizon=10,
        reward=rng.normal(size=300),
        logs=logs,
    )
    sampled = ask()
    assert sampled.interval is not None  # it is found now, from the sample
    monkeypatch.setattr("mcesid.tabular.evaluation.row_sample._ENTRIES", 10**7)
    assert sampled.value == pytest.approx(ask().value, abs=ALGEBRA)
    assert np.ptp(sampled.interval) == pytest.approx(np.ptp(ask().interval), rel=SAMPLED)
    assert sampled.interval != ask().interval


@quietly
@pytest.mark.slow
def test_six_columns_of_ten_levels_warn_and_need_little_memory(rng):
    actions = rng.integers(2, size=(500, 20))
    rises = rng.random((500, 20, 6)) < 0.1 + 0.1 * actions[..., None]
    levels = (
        np.concatenate([rng.integers(6, size=(500, 1, 6)), rises], axis=1)
        .cumsum(axis=1)
        .clip(max=9)
    )
    logs = Logs.from_arrays(levels, actions)
    model = fitted(logs)
    tracemalloc.start()
    forecast = model.what_if(1, horizon=20, reward=lambda s: sum(s), baseline=0, logs=logs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "thin evidence" in forecast.warnings[0]
    assert peak < 8 * len(model.states) ** 2


def person_periods(rng, people=400):
    """A two-state chain whose steps may end it, pay a noisy reward, and are often cut off."""
    parts = []
    alive = np.arange(people)
    state = rng.integers(2, size=people)
    for step in range(STEPS):
        action = rng.integers(2, size=len(alive))
        ends = rng.random(len(alive)) < 0.1 + 0.2 * state * action
        paid = state + 3 * ends + rng.normal(size=len(alive))
        parts.append(
            pd.DataFrame({"e": alive, "t": step, "s": state, "a": action, "r": paid, "done": ends})
        )
        stays = ~ends & (rng.random(len(alive)) < 0.7)
        state = (rng.random(len(alive)) < 0.3 + 0.4 * action)[stays].astype(int)
        alive = alive[stays]
    return pd.concat(parts).sort_values(["e", "t"])


PERIODS = {
    "episode": "e",
    "step": "t",
    "observation": "s",
    "action": "a",
    "reward": "r",
    "terminated": "done",
}


@pytest.mark.slow
@quietly
def test_endings_and_a_learnt_reward_are_covered(rng):
    hazard = np.array([0.1, 0.3])
    present = np.array([0.5, 0.5])
    truth = 0.0
    trials = 40
    for _ in range(STEPS):
        truth += present @ ([0, 1] + 3 * hazard)
        present = present @ (1 - hazard) * np.array([0.3, 0.7])
    errors = []
    for _ in range(trials):
        logs = Logs.from_frame(person_periods(rng), ending="action", **PERIODS)
        forecast = fitted(logs).what_if(1, horizon=STEPS, logs=logs)
        errors.append((forecast.value - truth) / (np.ptp(forecast.interval) / 2 / 1.96))
    assert abs(np.mean(errors)) < STANDARD_ERRORS / trials**0.5
    assert abs(np.std(errors) - 1) < STANDARD_ERRORS / (2 * trials) ** 0.5


@quietly
@pytest.mark.parametrize("ending", ["action", "state"])
def test_reduced_logs_give_the_same_interval(rng, tmp_path, ending):
    rows = person_periods(rng)
    whole = Logs.from_frame(rows, ending=ending, **PERIODS)
    reduced = mcesid.reduce_logs(written(rows, tmp_path, 3), ending=ending, **PERIODS)
    ask = partial(fitted(whole).what_if, 1, horizon=STEPS, baseline="logged")
    assert_allclose(
        ask(logs=whole).difference_interval, ask(logs=reduced).difference_interval, atol=ALGEBRA
    )


@quietly
def test_endings_on_arrival_are_checked_too(rng):
    rows = person_periods(rng, 3000).assign(r=0.0)
    logs = Logs.from_frame(rows, ending="state", **PERIODS)
    model = fitted(logs)
    forecast = model.what_if(1, horizon=STEPS, reward=[1, 2], logs=logs)
    assert forecast.interval[0] < forecast.model_value < forecast.interval[1]
    assert np.ptp(forecast.interval) < 0.2 * forecast.value


def test_without_logs_the_summary_says_how_to_get_an_interval(logs):
    model = fitted(logs)
    plain = without_logs(model).what_if("logged", horizon=3, reward=np.arange(4))
    assert (plain.interval, "logs=" in plain.summary()) == (None, True)
    with warnings.catch_warnings(action="ignore"):
        checked = model.what_if(
            "logged", horizon=3, reward=np.arange(4), baseline="logged", logs=logs
        )
    assert (checked.difference, checked.difference_interval) == (0, (0, 0))


@quietly
def test_a_probability_stays_between_0_and_1():
    logs = Logs.from_arrays([[0, 1]] + [[0, 0, 0]] * 2, [[1]] + [[0, 0]] * 2, terminated=[1, 0, 0])
    low, high = fitted(logs).what_if(1, horizon=1, reward=[0, 1], initial=0, logs=logs).interval
    assert 0 <= low < high == 1


def hard_case(name, rng):
    """A system, its logging policy, the policy to ask about, and the reward."""
    size = 12
    matrix = np.repeat(rng.dirichlet(np.ones(size), size)[:, None], 2, axis=1)
    logging_policy = np.full((size, 2), 0.5)
    policy = np.tile([0.0, 1.0], (size, 1))
    reward = np.linspace(0, 1, size)
    if name == "a rare action that fails":
        matrix[..., -1] = 0
        matrix *= (1 - np.array([0.002, 0.02])[:, None]) / matrix.sum(axis=2, keepdims=True)
        matrix[..., -1] = [0.002, 0.02]
        logging_policy[:] = [0.98, 0.02]
        reward[-1] = -100
    else:
        matrix[3, 1] = np.eye(size)[-1]
    if name == "a pair that was never logged":
        policy = logging_policy.copy()
        logging_policy[3] = [1, 0]
        policy[3] = [0.8, 0.2]
        reward[-1] = 10
    return DiscreteModel.from_matrix(matrix), logging_policy, policy, reward


@quietly
@pytest.mark.parametrize(
    "name",
    ["a rare action that fails", "an action that matters once", "a pair that was never logged"],
)
@pytest.mark.slow
def test_hard_cases_are_covered_or_warned_of(rng, name):
    honest = 0
    for _ in range(100):
        system, logging_policy, policy, reward = hard_case(name, rng)
        logs = system.simulate(logging_policy, horizon=20, episodes=100, seed=seed_from(rng))
        forecast = mcesid.fit(logs, penalty=10.0, lookahead=0).what_if(
            policy, horizon=20, reward=reward, logs=logs
        )
        true = system.what_if(policy, horizon=20, reward=reward).value
        honest += bool(forecast.warnings) or forecast.interval[0] <= true <= forecast.interval[1]
    assert honest >= 88  # which a rate of 95% misses once in 700 times


def test_a_costly_state_that_was_never_reached_gets_the_rule_of_three(rng):
    logs = Logs.from_arrays(rng.integers(2, size=(30, 11)), state_space=3)
    with pytest.warns(McesidWarning, match=r"State 2 pays -1,000.*rule of three.* 0\.1 an episode"):
        mcesid.fit(logs, support=np.tile([1, 1, 0], (3, 1, 1))).what_if(
            horizon=10, reward=[0, 0, -1000], logs=logs
        )
