import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import mcesid
from helpers import random_system, without_logs

EXACT = 1e-9
STANDARD_ERRORS = 4


@pytest.fixture(params=["terminal state", "endings by chance", "sparse"])
def model(request, rng):
    if request.param == "terminal state":
        return random_system(rng, terminal=[4])
    if request.param == "sparse":
        return mcesid.DiscreteModel.from_matrix(np.eye(5)[rng.integers(5, size=(5, 2))])
    observed = rng.integers(5, size=(200, 4))
    taken = rng.integers(2, size=(200, 3))
    logs = mcesid.Logs.from_arrays(observed, taken, terminated=np.arange(200) % 2)
    return without_logs(mcesid.fit(logs))  # an export is of the model alone


@pytest.fixture(params=[(5,), (5, 2), (5, 2, 5)], ids=str)
def reward(request, rng):
    return rng.normal(size=request.param)


@pytest.mark.slow
def test_quantecon_values_a_policy_as_what_if_does(model, reward):
    solved = model.to_quantecon(reward=reward, discount=0.9).solve()
    forecast = model.what_if(solved.sigma[:5], reward=reward, discount=0.9, horizon=400)
    assert model.initial @ solved.v[:5] == pytest.approx(forecast.value, abs=EXACT)


@pytest.mark.slow
def test_the_environment_passes_the_checker_and_earns_the_forecast(model, reward):
    env = model.to_gymnasium(reward=reward, horizon=4)
    check_env(env)
    assert isinstance(gymnasium.make(env.spec).unwrapped, type(env))
    returns = np.zeros(600)
    for episode in range(len(returns)):
        (state, _) = env.reset(seed=episode)
        is_over = False
        while not is_over:
            state, paid, terminated, truncated, _ = env.step(state % 2)
            returns[episode] += paid
            is_over = terminated or truncated
    expected = model.what_if(lambda state: state % 2, reward=reward, horizon=4).value
    assert returns.mean() == pytest.approx(
        expected, abs=STANDARD_ERRORS * returns.std() / len(returns) ** 0.5
    )
