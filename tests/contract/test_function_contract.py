"""A user's function means the same in the discrete and the factored family."""

import numpy as np
import pandas as pd
import pytest
from family_cases import CASES, STEPS

import mcesid
from helpers import STANDARD_ERRORS, without_logs
from mcesid import InputError

SAME = 1e-9
RULE = pd.DataFrame({"wear": ["..1", "2.."], "work": ["run", "service"]})
COSTS = pd.DataFrame({"wear": ["3..", ".."], "work": ["..", "service"], "cost": [5.0, 1.0]})


@pytest.fixture(scope="module", params=["discrete", "factored"])
def case(request, seed):
    return CASES[request.param](np.random.default_rng(seed))


@pytest.fixture(scope="module")
def model(case):
    return without_logs(mcesid.fit(case.logs))


def forecast_of(model, policy=RULE, reward=COSTS, horizon=STEPS):
    size = {"episodes": 2000} if model.family == "factored" else {}
    return model.what_if(policy, reward=reward, horizon=horizon, **size)


def with_keyword(*, wear):
    return np.where(wear >= 2, "service", "run")


POLICIES = {
    "a column": lambda wear: np.where(wear >= 2, "service", "run"),
    "a column, with if": lambda wear: "service" if wear >= 2 else "run",
    "a keyword": with_keyword,
    "a row": lambda row: np.where(row["wear"] >= 2, "service", "run"),
    "a row, with if": lambda row: "service" if row["wear"] >= 2 else "run",
    "a negation": lambda wear: np.where(~(wear < 2), "service", "run"),
    "a negation, with if": lambda wear: "service" if ~(wear < 2) else "run",
    "a sum within the row": lambda wear: "service" if np.sum([wear, wear]) >= 4 else "run",
    "a lookup": lambda wear: {0: "run", 1: "run"}.get(wear, "service"),
    "probabilities": lambda wear: np.eye(2)[(wear >= 2) * 1],
    "a mapping to probabilities": lambda wear: {"service": wear >= 2, "run": wear < 2},
    "a mapping by column": lambda wear: {"work": np.where(wear >= 2, "service", "run")},
    "vectorised": np.vectorize(lambda wear: "service" if wear >= 2 else "run", otypes=[object]),
}


@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_a_policy_function_is_its_table(model, policy):
    assert forecast_of(model, policy).value == pytest.approx(forecast_of(model).value, abs=SAME)


def negating_text(wear, work):
    is_run = work == "run"
    return 5 * (wear >= 3) + (1 if ~is_run else 0)


REWARDS = {
    "columns": lambda wear, work: 5 * (wear >= 3) + (work == "service"),
    "columns in another order": lambda work, wear: 5 * (wear >= 3) + (work == "service"),
    "a row": lambda row: 5 * (row["wear"] >= 3) + (row["work"] == "service"),
    "with if": lambda wear, work: (5 if wear >= 3 else 0) + ("serv" in work),
    "a negation of text": lambda wear, work: 5 * (wear >= 3) + 1 * ~(work == "run"),
    "a negation of text, with if": negating_text,
    "a constant": lambda wear, work, *, fine=5: fine * (wear >= 3) + (work == "service"),
}


@pytest.mark.parametrize("reward", REWARDS.values(), ids=REWARDS)
def test_a_reward_function_is_its_table(model, reward):
    found = forecast_of(model, reward=reward).value
    assert found == pytest.approx(forecast_of(model).value, abs=SAME)


def test_the_next_state_is_read_by_its_name(model):
    forecast = forecast_of(model, reward=lambda next_wear: next_wear)
    means = forecast.marginal("wear").to_numpy() @ np.arange(4)
    assert forecast.value == pytest.approx(means[1:].sum(), abs=SAME)


@pytest.mark.parametrize(
    "policy",
    [
        lambda row: np.where(row["step"] == 2, "service", "run"),
        lambda row: "service" if row["month"] == 3 else "run",  # the logs' months count from 1
        lambda month: np.where(month == 3, "service", "run"),
    ],
)
def test_the_step_is_read_by_either_name(model, policy):
    def step_of_service(step, work):
        return step * (work == "service")

    assert forecast_of(model, policy, step_of_service).value == pytest.approx(2, abs=SAME)


@pytest.mark.parametrize(
    "cost",
    [
        lambda row: row["wear"] + 2 * (row["work"] == "service"),
        lambda row: row["wear"] * row["next_wear"],
    ],
    ids=["separable", "pairwise"],
)
def test_a_reward_that_fades_with_the_step_is_a_discount(case, cost):
    model = mcesid.fit(case.logs)
    size = {"episodes": 2000} if model.family == "factored" else {}
    questions = (
        {"reward": lambda row: 0.8 ** row["step"] * cost(row)},
        {"reward": cost, "discount": 0.8},
    )
    fading, discounted = (case.ask(model, **question, **size) for question in questions)
    for member in ("value", "model_value", "interval", "difference_interval"):
        assert getattr(fading, member) == pytest.approx(getattr(discounted, member), abs=SAME)
    if model.family == "discrete":
        fading, discounted = (
            model.plan(horizon=STEPS, minimise=True, caution=0, **question)
            for question in questions
        )
        assert np.array_equal(fading.policy, discounted.policy)
        assert fading.value == pytest.approx(discounted.value, abs=SAME)


@pytest.mark.parametrize(
    "policy",
    [
        lambda wear: np.where(wear > np.mean(wear), "service", "run"),
        lambda row: np.where(row["wear"] > np.median(row["wear"]), "service", "run"),
        lambda wear: np.where(wear == np.max(wear), "service", "run"),
        lambda wear: np.where(np.argsort(np.argsort(-wear)) < 2, "service", "run"),
        lambda wear: np.where(np.cumsum(wear) > 3, "service", "run"),
    ],
)
def test_a_policy_that_reads_the_other_rows_is_refused(model, policy):
    with pytest.raises(InputError, match="one row"):
        forecast_of(model, policy)


@pytest.mark.parametrize(
    "reward", [lambda wear: wear - wear.mean(), lambda row: row["wear"] / (1 + np.max(row["wear"]))]
)
def test_a_reward_that_reads_the_other_rows_is_refused(model, reward):
    with pytest.raises(InputError, match="one row"):
        forecast_of(model, reward=reward)


def test_a_random_draw_is_refused(model, rng):
    policies = (
        lambda wear: rng.choice(["run", "service"]),
        lambda wear: rng.choice(["run", "service"], np.shape(wear)),
    )
    for policy in policies:
        with pytest.raises(InputError, match="one row"):
            forecast_of(model, policy)


def test_a_function_may_change_its_argument(model):
    def careless(wear):
        wear -= 2
        return np.where(wear >= 0, "service", "run")

    assert forecast_of(model, careless).value == pytest.approx(forecast_of(model).value, abs=SAME)


def test_a_missing_column_is_named_beside_those_that_exist(model):
    with pytest.raises(InputError, match=r"'rust'.*'wear'"):
        forecast_of(model, lambda row: "service" if row["rust"] else "run")


def test_a_failure_names_the_row_and_the_cause(model):
    with pytest.raises(InputError, match=r"failed for .*3.*KeyError"):
        forecast_of(model, lambda wear: {0: "run", 1: "run", 2: "run"}[wear])


@pytest.mark.parametrize("family", ["discrete", "factored"])
def test_a_reward_of_the_state_pays_a_terminal_one_once(rng, family):
    paths = [["well"] * length + ["dead"] for length in rng.geometric(0.3, 80)]
    logs = mcesid.Logs.from_arrays(paths, terminated=[True] * len(paths))
    model = mcesid.fit(logs, family=family)
    forecast = model.what_if(horizon=4, reward=lambda row: row["observation"] == "dead")
    assert forecast.model_value == pytest.approx(forecast.marginal().dead.iloc[-1], abs=SAME)
    assert abs(forecast.value - (1 - 0.7**4)) < STANDARD_ERRORS * np.ptp(forecast.interval) / 3.92
