"""Programs from logs, and the reweighted likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import mcesid
import reference
from mcesid import InputError, Logs, MaxEntProblem, McesidWarning
from programs import HORIZON, world

OPTIMUM = 1e-5
ARRIVES_AT_1 = mcesid.features.indicators(lambda o, a, n: n == 1)


@pytest.mark.slow
def test_the_slack_covers_the_truth_about_as_often_as_asked():
    truth = world(0)
    policy = truth.logging_policies[0]
    system = mcesid.DiscreteModel.from_matrix(truth.matrix, initial=truth.initial)
    covered = 0
    for seed in range(100):
        logs = system.simulate(policy, horizon=HORIZON, episodes=100, seed=seed)
        (constraint,) = MaxEntProblem.from_logs(
            logs, truth.features, logging_policy=policy, confidence=0.8
        ).constraints
        covered += np.linalg.norm(constraint.mean - truth.mean(policy)) <= constraint.epsilon
    assert 68 <= covered <= 92  # three standard errors


def test_a_constant_feature_has_a_floor():
    logs = Logs.from_arrays([[0, 0, 0]] * 100, state_space=2)
    (constraint,) = MaxEntProblem.from_logs(logs, ARRIVES_AT_1).constraints
    assert constraint.epsilon == pytest.approx(3 / 100, rel=0.01)


def test_short_episodes_count_for_the_steps_that_they_have():
    problem = MaxEntProblem.from_logs(
        Logs.from_arrays([[0, 1], [0, 0, 1], [0, 0, 1]]), ARRIVES_AT_1
    )
    assert problem.horizon == 2
    assert problem.constraints[0].mean == pytest.approx(1 / 3 + 1)
    assert "1 episodes or windows were cut off" in problem.notes[0]


def test_episodes_that_ended_are_not_weighted_up():
    logs = Logs.from_arrays([[0, 1], [0, 0, 0]], terminated=[True, False])
    assert MaxEntProblem.from_logs(logs, ARRIVES_AT_1).constraints[0].mean == pytest.approx(0.5)


def test_long_episodes_become_windows():
    problem = MaxEntProblem.from_logs(Logs.from_arrays([[0, 0, 1, 1, 1]]), ARRIVES_AT_1, horizon=2)
    assert problem.constraints[0].mean == pytest.approx(1.5)
    assert problem.constraints[0].initial.tolist() == [0.5, 0.5]
    assert "windows" in problem.notes[0]


def test_steps_that_cannot_be_used_are_counted_in_a_note():
    logs = Logs.from_arrays([[0, 0, 1, 1, 1]], [[0] * 4])
    varying = np.ones((4, 2, 1))
    problem = MaxEntProblem.from_logs(logs, ARRIVES_AT_1, horizon=2, logging_policy=varying)
    assert "2 transitions after step 2" in problem.notes[0]
    with pytest.raises(InputError, match="cut off by step 4"):
        MaxEntProblem.from_logs(logs, ARRIVES_AT_1, horizon=9)


@pytest.mark.parametrize(
    "options", [{}, {"recursion": "exact"}, {"recursion": "exact", "rays": 257}]
)
def test_random_endings_are_in_the_constraints(options):
    observed = [[0, 1]] * 30 + [[0, 1, 1, 0]] * 50 + [[0, 0, 1, 1]] * 20
    taken = [[index % 2] * (len(episode) - 1) for index, episode in enumerate(observed)]
    logs = Logs.from_arrays(observed, taken, terminated=[True] * 30 + [False] * 70)
    problem = MaxEntProblem.from_logs(
        logs, ARRIVES_AT_1, target=[[0.4, 0.6]] * 2, epsilon=0, **options
    )
    assert problem.solve().expected_features("logged") == pytest.approx(1.7, abs=1e-3)


def test_each_logging_policy_is_estimated_and_has_a_constraint():
    truth = world(1, n_logging_policies=2)
    system = mcesid.DiscreteModel.from_matrix(truth.matrix)
    frames = [
        system.simulate(policy, horizon=5, episodes=2000, seed=seed).to_frame().assign(by=name)
        for seed, (name, policy) in enumerate(zip("xy", truth.logging_policies, strict=True))
    ]
    frame = {column: np.concatenate([f[column] for f in frames]) for column in frames[0]}
    logs = Logs.from_frame(
        frame, observation="observation", action="action", episode=["by", "episode"], logged_by="by"
    )
    problem = MaxEntProblem.from_logs(logs, truth.features, target="logged")
    model = problem.solve()
    for constraint, policy in zip(problem.constraints, truth.logging_policies, strict=True):
        assert_allclose(model.logging_policies[constraint.name], policy, atol=0.04)
        gap = (
            model.expected_features(constraint.policy, initial=constraint.initial) - constraint.mean
        )
        assert np.linalg.norm(gap) <= constraint.epsilon + OPTIMUM


@pytest.mark.parametrize(("target", "is_tempered"), [([0.45, 0.55], False), ([0.05, 0.95], True)])
def test_reweighting_against_a_plain_loop(rng, target, is_tempered):
    lengths = rng.integers(1, 7, size=40)
    features = rng.normal(size=(3, 2, 3, 2))
    observed = [rng.integers(3, size=n + 1) for n in lengths]
    taken = [rng.integers(2, size=n) for n in lengths]
    target = np.tile(target, (3, 1))
    model = mcesid.fit(
        Logs.from_arrays(observed, taken),
        features,
        logging_policy=np.full((3, 2), 0.5),
        target=target,
        lookahead=2,
        penalty=1.0,
    )
    ratios = [np.pad(np.cumprod(2 * target[0, a]), (0, 6 - len(a)), "edge") for a in taken]
    weights = np.array(ratios) ** model.report.weight_power
    weights = (weights / weights.mean(axis=0))[np.arange(6) < lengths[:, None]]
    size = weights.sum() ** 2 / (weights @ weights)
    assert model.report.effective_sample_size == pytest.approx(size)
    assert (
        size == pytest.approx(lengths.sum() / 2, rel=1e-4)
        if is_tempered
        else model.report.weight_power == 1
    )
    assert "effective sample size" in model.summary()

    logged = tuple(
        map(np.concatenate, ([o[:-1] for o in observed], taken, [o[1:] for o in observed]))
    )

    def objective(theta):
        return theta @ theta / 2 - weights @ np.log(
            reference.stationary_matrix(features @ theta, target, 2)[logged]
        )

    assert_allclose(
        model.theta, minimize(objective, np.zeros(2), jac="3-point", tol=1e-9).x, atol=OPTIMUM
    )


def test_reweighting_that_cannot_work_says_so(rng):
    observed = rng.integers(3, size=(30, 9))
    taken = rng.integers(2, size=(30, 8))
    with pytest.warns(McesidWarning, match="power 0"):
        assert (
            mcesid.fit(Logs.from_arrays(observed, taken), target=[0] * 3).report.weight_power == 0
        )
    with pytest.raises(InputError, match="single record"):
        mcesid.fit(Logs.from_arrays(observed[:1], taken[:1]), target=[0] * 3)


def test_a_model_that_varies_with_time_refuses_uneven_visits():
    constraint = mcesid.Constraint(np.ones((2, 1)), [4.0])
    stays_at_1 = mcesid.features.indicators(lambda o, a, n: (o == 1) & (n == 1))
    model = MaxEntProblem(stays_at_1, [constraint], horizon=6).solve()
    table = {"time": [0, 1, 4, 50, 52], "level": [0, 1, 1, 0, 1]}
    visits = Logs.from_frame(table, step="time", observation="level", period=1)
    with pytest.raises(InputError, match="Uneven visits need a stationary model"):
        model.log_loss(visits)
