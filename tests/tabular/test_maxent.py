"""Properties of the maximum causal entropy program, on seeded random problems."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mcesid
import reference
from mcesid import Constraint, InfeasibleError, InputError, MaxEntProblem, McesidWarning
from programs import HORIZON, bits, world

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than guessing")

MET = 1e-6
FINITE_DIFFERENCE = 1e-5
EXACT = 1e-9
SAMPLING = 0.015  # four standard errors of a share among 20,000 episodes

WORLDS = {
    "on-policy": {"n_logging_policies": 0, "ends": True, "based": True},
    "one logging policy": {},
    "two logging policies, terminal": {"n_logging_policies": 2, "ends": True},
    "time-varying, with a base": {"timed": True, "based": True},
    "deterministic target": {"deterministic": True},
}
SOLVERS = {"markov": {}, "tree": {"recursion": "exact"}, "grid": {"recursion": "exact", "rays": 19}}
each_world = pytest.mark.parametrize("kind", WORLDS)


@pytest.mark.slow
@each_world
@pytest.mark.parametrize("solver", ["tree", "grid"])
def test_the_dual_bounds_the_true_loss_at_any_theta(kind, solver):
    # Stopping early gives models of θ far from the optimum.
    for seed, iterations in enumerate([1, 3, 2000]):
        truth = world(seed, **WORLDS[kind])
        problem = truth.problem(0.02 * seed, [2, 1, "inf"][seed], **SOLVERS[solver])
        with warnings.catch_warnings(action="ignore", category=McesidWarning):
            model = problem.solve(max_iterations=iterations)
        loss = truth.true_loss(model)
        assert model.certificate == pytest.approx(
            problem.dual(model.theta)[0] / np.log(2), abs=EXACT
        )
        assert loss <= model.certificate + EXACT


@each_world
@pytest.mark.parametrize("solver", ["tree", "markov"])
@pytest.mark.slow
def test_models_meet_their_constraints(kind, solver):
    for seed in range(2):
        truth = world(seed, **WORLDS[kind])
        model = truth.problem(**SOLVERS[solver]).solve()
        for policy in truth.logging_policies:
            assert_allclose(truth.model_mean(model, policy), truth.mean(policy), atol=MET)


@each_world
@pytest.mark.parametrize("solver", ["tree", "grid"])
@pytest.mark.parametrize("norm", [1, 2, "inf"])
def test_gradients(kind, solver, norm, rng):
    truth = world(0, **WORLDS[kind])
    problem = truth.problem(0.1, norm, **SOLVERS[solver])
    theta, direction = rng.normal(size=(2, len(truth.logging_policies), 3))
    expected = reference.slope(lambda x: problem.dual(x)[0], theta, direction)
    assert np.vdot(problem.dual(theta)[1], direction) == pytest.approx(
        expected, abs=FINITE_DIFFERENCE
    )


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "kind", ["two logging policies, terminal", "time-varying, with a base", "deterministic target"]
)
def test_scoring_forecasting_and_simulating_agree(kind, solver, rng, tmp_path):
    truth = world(1, **WORLDS[kind])
    policy = reference.random_policy(rng, 3, 2)
    solved = truth.problem(**SOLVERS[solver]).solve()
    solved.save(tmp_path / "model")
    model = pickle.loads(pickle.dumps(mcesid.load(tmp_path / "model")))
    assert model.summary() == solved.summary()

    expected = truth.model_mean(model, policy)
    assert_allclose(model.expected_features(policy), expected, atol=EXACT)
    forecast = model.what_if(policy, reward=truth.features[..., 0])
    assert forecast.value == pytest.approx(expected[0], abs=EXACT)
    last = model.simulate(policy, episodes=20_000).to_frame().groupby("episode").observation.last()
    assert_allclose(np.bincount(last) / 20_000, forecast.occupancy[-1], atol=SAMPLING)
    probabilities = model.predict(1, 0, history=[(0, 1)])
    assert -np.log2(probabilities[2]) == pytest.approx(
        bits(model, [0, 1, 2], [1, 0]) - bits(model, [0, 1], [1]), abs=MET
    )


@pytest.mark.parametrize("solver", ["markov", "tree"])
def test_entropy_is_the_model_s_loss_on_itself(solver):
    truth = world(2, timed=True, based=True, ends=True)
    model = truth.problem(**SOLVERS[solver]).solve()
    entropy = sum(
        weight * 2 ** -bits(model, *path) * (bits(model, *path) - bits(truth.base, *path))
        for *path, weight in truth.episodes(truth.target)
    )
    assert model.entropy == pytest.approx(entropy, abs=MET)


def test_finer_grids_fall_to_the_tree():
    truth = world(3)
    bounds = [
        truth.problem(recursion="exact", rays=rays).solve().certificate
        for rays in (5, 17, 129, None)
    ]
    assert bounds == sorted(bounds, reverse=True)


def test_the_on_policy_dual_on_every_operator(rng):
    policy = reference.random_policy(rng, 6, 2)
    theta = rng.normal(size=(1, 6))
    o, a, n = np.indices((6, 2, 6))
    array = np.stack([(a == k) & (n - o == d) for k in range(2) for d in (-1, 0, 1)], axis=-1)
    w = reference.backward(np.where(np.abs(n - o) <= 1, array @ theta[0], -np.inf), policy, 4)[0]
    for features, support in [
        (mcesid.features.displacement(), mcesid.Lattice(6, [-1, 0, 1])),
        (array, np.abs(n - o) <= 1),
    ]:
        problem = MaxEntProblem(
            features, [Constraint(policy, np.zeros(6))], horizon=4, support=support
        )
        assert problem.dual(theta)[0] == pytest.approx(w[0].mean(), abs=EXACT)


@pytest.mark.parametrize("solver", ["markov", "tree"])
def test_free_entries_and_a_box_with_its_own_widths(solver):
    truth = world(4)
    mean = truth.mean(truth.logging_policies[0])
    constraint = Constraint(
        truth.logging_policies[0], [mean[0], np.nan, mean[2]], [0, 0, 0.01], "inf"
    )
    model = MaxEntProblem(
        truth.features,
        [constraint],
        horizon=HORIZON,
        target=truth.target,
        initial=truth.initial,
        **SOLVERS[solver],
    ).solve()
    assert model.theta[0, 1] == 0
    assert_allclose(
        np.abs(model.expected_features(truth.logging_policies[0]) - mean)[[0, 2]],
        [0, 0.01],
        atol=MET,
    )


def test_a_sequence_statistic_and_a_history_policy(tmp_path):
    def repeat_last(observed, taken):
        return np.array([0.5, 0.5]) if not len(taken) else 0.1 + 0.8 * np.eye(2)[taken[-1]]

    def returned(observed, _):
        return np.stack([observed[:, 0] == observed[:, -1], observed.max(axis=1)], axis=1)

    def mean(probability):
        return sum(
            w * probability(o, a) * returned(np.array([o]), a)[0]
            for o, a, w in truth.episodes(repeat_last)
        )

    truth = world(5, ends=True)
    truth.initial = np.array([0.4, 0.6, 0.0])
    policy = mcesid.HistoryPolicy(lambda o, a: np.array(list(map(repeat_last, o, a))))
    constraint = Constraint(policy, mean(truth.true_probability))
    MaxEntProblem(
        mcesid.SequenceStatistic(returned),
        [constraint],
        horizon=HORIZON,
        initial=truth.initial,
        target=truth.target,
        terminal=[2],
        recursion="exact",
    ).solve().save(tmp_path / "model")
    model = mcesid.load(tmp_path / "model")
    assert_allclose(mean(lambda o, a: 2 ** -bits(model, o, a)), constraint.mean, atol=MET)
    assert_allclose(model.expected_features(policy), constraint.mean, atol=MET)
    assert truth.true_loss(model) <= model.certificate + EXACT


@pytest.mark.parametrize("solver", SOLVERS)
def test_infeasibility_names_the_constraint(solver):
    truth = world(6, n_logging_policies=2)
    constraints = [
        Constraint(policy, truth.mean(policy) + shift, name=name)
        for policy, shift, name in zip(
            truth.logging_policies, (0, 50), ("sound", "absurd"), strict=True
        )
    ]
    with pytest.raises(InfeasibleError, match=r"constraint 1 \('absurd'\)"):
        MaxEntProblem(
            truth.features,
            constraints,
            horizon=HORIZON,
            initial=truth.initial,
            target=truth.target,
            **SOLVERS[solver],
        ).solve()


def test_a_certificate_that_says_nothing_warns():
    with pytest.warns(McesidWarning, match="no better than guessing"):
        model = world(0).problem(epsilon=100, recursion="exact").solve()
    assert model.certificate == pytest.approx(HORIZON * np.log2(3))


def test_an_infinite_ratio_reports_its_cap():
    assert world(0, deterministic=True).problem().solve().report.ratio_cap == 100
    assert world(0).problem().solve().report.ratio_cap is None


def test_what_a_model_cannot_do_names_the_alternative():
    truth = world(0)
    markov = truth.problem().solve()
    tree = truth.problem(recursion="exact").solve()
    with pytest.raises(InputError, match=r"horizon of 3.*mcesid\.fit"):
        markov.simulate(truth.target, horizon=4)
    with pytest.raises(InputError, match="horizon of 3"):
        markov.log_loss(mcesid.Logs.from_arrays([[0] * 5], [[0] * 4]))
    with pytest.raises(InputError, match=r"no transition matrix.*recursion='markov'"):
        tree.transition_matrix()
    with pytest.raises(InputError, match="recursion='exact'"):
        truth.problem().dual(np.zeros((1, 3)))
    with pytest.raises(InputError, match="target is required"):
        world(0, n_logging_policies=2).problem(target=None)


@pytest.mark.parametrize(("n_logging_policies", "options"), [(3, {}), (2, {"rays": 10**10})])
def test_a_problem_too_large_is_refused_with_its_size(n_logging_policies, options):
    truth = world(0, n_logging_policies)
    constraints = [Constraint(policy, np.zeros(3)) for policy in truth.logging_policies]
    with pytest.raises(InputError, match=r"GB.*recursion='markov'"):
        MaxEntProblem(
            truth.features,
            constraints,
            horizon=60,
            target=truth.target,
            recursion="exact",
            **options,
        )
