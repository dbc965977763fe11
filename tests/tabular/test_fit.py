"""The stationary fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import mcesid
import reference
from conftest import cases
from helpers import random_logs, random_system, ring_logs, run_python, seed_from
from mcesid import InputError, Logs, McesidWarning
from mcesid.base.kernels import core, make_team
from mcesid.logs.logs import transitions_of
from mcesid.tabular.fitting.gauss_newton import negative_log_likelihood
from mcesid.tabular.fitting.likelihood import Likelihood

CASE_AGREEMENT = 1e-5
STATIONARY = 1e-5  # the slope of the objective at the optimum
SAME_FIT = 1e-6
ROUNDING = 1e-12
FIXED = {"lookahead": 2, "penalty": 0.5}
# A lookahead is tried only beside features of the user's own.
WITH_OWN_BLOCK = ["auto", mcesid.features.indicators(lambda o, a, n: n == 0)]


@pytest.mark.parametrize("case", cases("likelihood"))
def test_reference_cases(case):
    features = np.array(case["features"])
    states, actions = features.shape[:2]
    logs = Logs.from_arrays(
        case["observations"],
        case["actions"],
        terminated=case["terminated"],
        state_space=states,
        action_space=actions,
    )
    model = mcesid.fit(
        logs,
        features,
        logging_policy=case["policy"],
        lookahead=case["lookahead"],
        penalty=case["penalty"],
    )
    live = ~np.isin(model.states, model.terminal)
    assert model.report.converged
    assert_allclose(model.theta, case["theta"], atol=CASE_AGREEMENT)
    assert_allclose(
        model.transition_matrix()[live],
        np.array(case["transition_matrix"])[live],
        atol=CASE_AGREEMENT,
    )
    assert model.log_loss(logs) == pytest.approx(case["log_loss_bits"], abs=CASE_AGREEMENT)


def counts_of(logs):
    rows = logs.to_frame().assign(following=lambda rows: rows.observation.shift(-1))
    rows = rows.dropna(subset="action")[["observation", "action", "following"]].astype(int)
    counts = np.zeros((len(logs.states), len(logs.actions), len(logs.states)))
    np.add.at(counts, tuple(rows.to_numpy().T), 1)
    return counts


@pytest.mark.parametrize("has_base", [False, True])
def test_theta_minimises_the_stated_objective(rng, has_base):
    logs = random_logs(rng)
    features = rng.normal(size=(5, 2, 5, 4))
    base = random_system(rng) if has_base else None
    model = mcesid.fit(logs, features, base=base, **FIXED)
    log_base = np.log(base.transition_matrix()) if has_base else 0.0

    def objective(theta):
        matrix = reference.stationary_matrix(features @ theta + log_base, model.logging_policy, 2)
        return -np.vdot(counts_of(logs), np.log(matrix)) + 0.25 * theta @ theta

    slopes = [reference.slope(objective, model.theta, axis) for axis in np.eye(4)]
    assert_allclose(slopes, 0, atol=STATIONARY)


O, A, N = np.indices((6, 2, 6))  # noqa: E741
LEFT, RIGHT = np.sin(np.arange(24.0)).reshape(6, 2, 2), np.cos(np.arange(18.0)).reshape(6, 3)
BLOCKS = {
    "next": (mcesid.features.indicators(lambda o, a, n: n // 2), np.eye(3)[N // 2]),
    "action and next": (
        mcesid.features.indicators(lambda o, a, n: (a, n % 2)),
        np.eye(4)[2 * A + N % 2],
    ),
    "staying": (mcesid.features.indicators(lambda o, a, n: o == n), (O == N)[..., None]),
    "row": (mcesid.features.function(lambda o, a, n: o * a), (O * A)[..., None]),
    "function": (
        mcesid.features.function(lambda o, a, n: (n * a, np.abs(n - o))),
        np.stack([N * A, np.abs(N - O)], -1),
    ),
    "displacement": (
        mcesid.features.displacement(1),
        np.stack([(a == A) & (d == N - O) for a in range(2) for d in (-1, 0, 1)], -1),
    ),
    "shaped displacement": (
        mcesid.features.displacement(values=lambda d: d**2, by_action=False),
        ((N - O) ** 2)[..., None],
    ),
    "bilinear": (
        mcesid.features.bilinear(LEFT, RIGHT),
        np.einsum("oap,nq->oanpq", LEFT, RIGHT).reshape(6, 2, 6, 6),
    ),
}
NEARBY = np.abs(N - O) <= 2


@pytest.mark.parametrize(
    "support", ["full", mcesid.Lattice(6, range(-2, 3)), NEARBY], ids=["full", "lattice", "pattern"]
)
@pytest.mark.parametrize("names", [*((name,) for name in BLOCKS), tuple(BLOCKS)], ids=" + ".join)
@pytest.mark.slow
def test_blocks_equal_their_arrays(rng, names, support):
    weights = rng.uniform(0.2, 1, NEARBY.shape) * NEARBY
    truth = mcesid.DiscreteModel.from_matrix(weights / weights.sum(2, keepdims=True))
    logs = truth.simulate(np.full((6, 2), 0.5), horizon=6, episodes=30)
    model = mcesid.fit(logs, [BLOCKS[name][0] for name in names], support=support, **FIXED)
    array = np.concatenate([BLOCKS[name][1] for name in names], axis=-1)
    expected = mcesid.fit(
        logs,
        array,
        support="full" if support is not NEARBY and support == "full" else NEARBY,
        **FIXED,
    )
    assert_allclose(model.theta, expected.theta, atol=10 * SAME_FIT)
    assert_allclose(model.transition_matrix(), expected.transition_matrix(), atol=SAME_FIT)


def test_every_form_of_support_and_features(rng):
    logs = Logs.from_arrays([[0, 1, 3, 2, 2, 4, 5, 5, 3]], [[0, 1, 1, 0, 0, 1, 0, 1]])
    features = rng.normal(size=(6, 2, 6, 3)).astype(np.float32)
    rows, columns = np.nonzero(NEARBY.reshape(12, 6))
    doubled = sparse.coo_array((np.ones(2 * len(rows)), (np.tile(rows, 2), np.tile(columns, 2))))
    frozen = np.asfortranarray(features)
    frozen.flags.writeable = False
    expected = mcesid.fit(logs, features.astype(float), support=NEARBY, **FIXED).transition_matrix()
    supports = (
        sparse.csr_matrix(doubled),
        sparse.csr_array(doubled),
        doubled,
        np.asfortranarray(NEARBY),
    )
    forms = features, frozen, features[NEARBY], sparse.csr_array(features[NEARBY])
    for support, form in zip(supports, forms, strict=True):
        assert_allclose(
            mcesid.fit(logs, form, support=support, **FIXED).transition_matrix(),
            expected,
            atol=SAME_FIT,
        )
    assert doubled.nnz == 2 * len(rows)
    assert (features == frozen).all()


def test_defaults_learn_a_ring_from_few_transitions(rng):
    model = mcesid.fit(ring_logs(200, 40, rng))
    assert model.log_loss(ring_logs(200, 200, rng)) < np.log2(3) + 0.15
    assert model.transition_matrix().min() > 0


def test_states_and_actions_that_never_occur():
    logs = Logs.from_arrays([[0, 5, 9, 5]], [[0, 1, 0]], state_space=10, action_space=3)
    model = mcesid.fit(logs)
    assert (model.states, model.actions) == (list(range(10)), [0, 1, 2])
    assert_allclose(model.transition_matrix().sum(axis=2), np.ones((10, 3)), atol=ROUNDING)
    assert "27 of 30 state-action pairs" in model.summary()


@pytest.mark.parametrize(
    "observed",
    [[[0, 1, 2] * 30] * 4, [[0, 1]], [[7, 7, 7]], [[0] * 2001 + [1]]],
    ids=["deterministic", "one transition", "one state", "2,000 steps in one state"],
)
def test_degenerate_logs(observed):
    model = mcesid.fit(Logs.from_arrays(observed))
    assert np.isfinite(model.theta).all()
    assert_allclose(model.transition_matrix().sum(axis=2), 1, atol=ROUNDING)
    assert model.states[model.predict(observed[0][0]).argmax()] == observed[0][1]


def test_only_real_endings_are_terminal():
    assert mcesid.fit(Logs.from_arrays([[0, 1], [0, 1, 2]])).terminal == []
    assert mcesid.fit(Logs.from_arrays([[0, 1], [0, 1, 2]], terminated=[False, True])).terminal == [
        2
    ]


def test_ending_where_another_episode_passes_through():
    logs = Logs.from_arrays(
        ([[0, 1]] + [[0, 1, 2, 2]] * 3) * 50, terminated=[True, False, False, False] * 50
    )
    model = mcesid.fit(logs)
    assert (model.states, model.terminal) == ([0, 1, 2], [])
    assert model.predict(1)[2] > 0.99
    assert model.what_if("logged", horizon=3).unfinished == pytest.approx(0.75, abs=0.01)


def test_impossible_transitions_name_the_episode_and_step():
    logs = Logs.from_arrays([[0, 1], [1, 2, 5]], [[0], [0, 1]])
    with pytest.raises(InputError, match=r"Episode 1, step 1 .* outside the support"):
        mcesid.fit(logs, support=NEARBY)
    with pytest.raises(InputError, match=r"Episode 1, step 1 .* never takes"):
        mcesid.fit(logs, logging_policy=[0] * 6)


def test_policy_rows():
    logs = Logs.from_arrays([[0, 1, 2]], [[0, 1]], terminated=[True])
    model = mcesid.fit(logs, logging_policy=[[0.3333, 0.6666], [0.5, 0.5], [0, 0]])
    assert_allclose(model.logging_policy[0], [1 / 3, 2 / 3], atol=ROUNDING)
    with pytest.raises(InputError, match=r"row 1 .* sums to 0\.9"):
        mcesid.fit(logs, logging_policy=[[0.5, 0.5], [0.5, 0.4], [0, 0]])
    with pytest.raises(InputError, match=r"\(2, 3\).*\(3, 2\)"):
        mcesid.fit(logs, logging_policy=np.ones((2, 3)) / 3)


def test_bad_features(rng):
    logs = random_logs(rng)
    features = np.ones((5, 2, 5, 2))
    features[3, 1, 4, 0] = np.nan
    with pytest.raises(InputError, match=r"\[3, 1, 4\]"):
        mcesid.fit(logs, features)
    with pytest.raises(InputError, match=r"\(4, 2, 5, 2\).*\(5, 2, 5, K\)"):
        mcesid.fit(logs, features[1:])


def test_several_logging_policies_are_averaged_by_visits():
    logs = Logs.from_arrays([[0, 0, 0, 0], [0, 0]], [[0, 0, 0], [1]], logged_by=["x", "y"])
    model = mcesid.fit(logs, logging_policy={"x": [[1.0, 0.0]], "y": [[0.0, 1.0]]})
    assert_allclose(model.logging_policy, [[0.75, 0.25]], atol=ROUNDING)


def test_an_iteration_limit_is_not_convergence(rng):
    with pytest.warns(McesidWarning, match="did not converge"):
        model = mcesid.fit(random_logs(rng), max_iterations=1, tolerance=1e-6, **FIXED)
    assert not model.report.converged
    assert "limit of 1 " in model.report.reason
    assert "NOT CONVERGED" in model.summary()


def test_progress_goes_to_standard_error(rng, capsys):
    mcesid.fit(random_logs(rng), progress=True)
    printed = capsys.readouterr()
    assert (printed.out, "fit" in printed.err) == ("", True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The state is not enough")  # a false alarm, now and then
def test_a_ring_of_a_hundred_thousand_states(rng, tmp_path):
    logs = ring_logs(100_000, 500, rng)
    mcesid.fit(logs, lookahead=1, penalty=1.0).save(tmp_path / "ring.mcesid")
    model = mcesid.load(tmp_path / "ring.mcesid")
    assert model.log_loss(ring_logs(100_000, 50, rng)) < np.log2(3) + 0.1
    with pytest.warns(McesidWarning, match="logged"):
        forecast = model.what_if("logged", horizon=5, reward=np.ones(100_000))
    assert forecast.value == pytest.approx(5)
    with pytest.raises(InputError, match="160 GB"):
        model.transition_matrix()


@pytest.mark.slow
def test_ctrl_c_ends_a_long_pass():
    # The pass would take hours, so run_python's timeout fails the test if the signal is ignored.
    program = """
        import os, signal, threading, numpy as np
        from mcesid.base.kernels import core
        signal.signal(signal.SIGINT, signal.default_int_handler)
        passes = core.Passes(core.DenseOperator(100, 2000), core.Team(2))
        potentials, policy = np.zeros(100 * 2000 * 100), np.full((1, 100, 2000), 1 / 2000)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            passes.backward(potentials, policy, 1_000_000)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(program) == "stopped"


def test_large_logs_are_planned_on_a_pilot_that_drops_idle_blocks(rng, monkeypatch):
    """A reflecting walk on a grid needs only displacements, and what they do at the edges."""
    monkeypatch.setattr("mcesid.tabular.fitting.pilot._LARGE_SIZE", 1000)
    monkeypatch.setattr("mcesid.tabular.fitting.pilot._PILOT_TRANSITIONS", 8000)
    side = 60
    move_probabilities = [0.2, 0.3, 0.5]
    states = rng.integers(side, size=(60_000, 1, 2))
    actions = rng.integers(2, size=(60_000, 1))
    moves = (
        rng.choice([-1, 0, 1], actions.shape, p=move_probabilities)[..., None]
        * np.eye(2, dtype=int)[actions]
    )
    logs = mcesid.Logs.from_arrays(np.hstack([states, (states + moves).clip(0, side - 1)]), actions)
    model = mcesid.fit(logs)
    assert "state, action and next state" not in dict(model.report.blocks)
    inside, at_edge = (model.predict((row, 7), 0).reshape(side, side)[:, 7] for row in (5, 0))
    np.testing.assert_allclose(inside[4:7], move_probabilities, atol=0.02)
    np.testing.assert_allclose(at_edge[:2], [0.5, 0.5], atol=0.06)


def test_a_pilot_sees_states_at_both_ends(rng, monkeypatch):
    """Only the last states have moves of their own, which a pilot in the middle would miss."""
    monkeypatch.setattr("mcesid.tabular.fitting.pilot._LARGE_SIZE", 1000)
    monkeypatch.setattr("mcesid.tabular.fitting.pilot._PILOT_TRANSITIONS", 1600)
    states = rng.integers(2000, size=40_000)
    jumps = rng.integers(2000, size=2000)
    reached = np.where(states < 1500, states + rng.integers(2, size=len(states)), jumps[states])
    model = mcesid.fit(Logs.from_arrays(np.column_stack([states, reached]), state_space=2000))
    assert np.mean([model.predict(state)[jumps[state]] for state in range(1600, 1700)]) > 0.8


def test_the_tolerance_is_in_standard_errors(rng):
    """A divergence of d² / 2 nats over the logs' rows is a distance of d standard errors."""
    logs = ring_logs(12, 300, rng)
    tolerance = 0.1
    rough, exact = (
        mcesid.fit(logs, lookahead=0, penalty=0.01, tolerance=fit_tolerance).transition_matrix()
        for fit_tolerance in (tolerance, 1e-7)
    )
    nats = np.vdot(counts_of(logs).sum(axis=2), (exact * np.log(exact / rough)).sum(axis=2))
    assert np.sqrt(2 * abs(nats)) <= tolerance


def test_the_lookahead_trial_converges_beside_terminal_states(rng):
    system = random_system(rng, 60, 2, terminal=[0, 1, 2, 3])
    logs = system.simulate(np.full((60, 2), 0.5), horizon=50, episodes=300, seed=seed_from(rng))
    losses = mcesid.fit(logs, WITH_OWN_BLOCK).report.validation
    assert losses[3] == pytest.approx(losses[0], abs=0.05)
    assert list(mcesid.fit(logs).report.validation) == [0]


def test_an_unconverged_trial_is_not_shown_as_a_loss(rng, monkeypatch):
    monkeypatch.setattr("mcesid.optimise.tuning.FOLD_ITERATIONS", 0)
    report = mcesid.fit(ring_logs(12, 300, rng), WITH_OWN_BLOCK).report
    assert (report.validation, report.lookahead) == ({}, 0)
    assert "lookahead 3 did not converge" in report.notes[-1]


def test_a_bare_bands_differenced_curvature_is_the_tangent_passes(rng):
    logs = ring_logs(12, 100, rng)
    data = mcesid.fit(logs, mcesid.features.displacement(2), **FIXED)._data
    moves, team = transitions_of(logs), make_team(2)
    likelihood = Likelihood(data.settings.features, moves, data.practice, team)
    assert not likelihood.passes.has_tangent
    counts = likelihood.counts(moves.count)
    theta, direction = rng.normal(size=(2, len(data.theta)))
    stages = likelihood.features.keyed[1].stages
    tangent = core.Curvature(likelihood.passes_with_tangent(theta, 3), counts.visits[0], stages)
    expected = tangent(direction)
    found = negative_log_likelihood(likelihood, counts, 3)(theta).times(direction)
    assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


def test_a_start_from_a_sample_of_rows_leaves_the_fit_as_it_was(rng, monkeypatch):
    logs = random_logs(rng, states=40)
    features = rng.normal(size=(len(logs.states), len(logs.actions), len(logs.states), 3))
    expected = mcesid.fit(logs, features, **FIXED).theta
    monkeypatch.setattr("mcesid.tabular.fitting.solving._MANY_ENTRIES", 1)
    assert_allclose(mcesid.fit(logs, features, **FIXED).theta, expected, atol=1e-5)


def test_penalties_may_be_given_by_block(rng):
    logs = ring_logs(12, 60, rng)
    chosen = mcesid.fit(logs).report
    by_name = dict(zip(dict(chosen.blocks), chosen.penalty, strict=True))
    assert (
        mcesid.fit(logs, penalty=dict(reversed(by_name.items()))).report.penalty == chosen.penalty
    )
    with pytest.raises(InputError, match="no value for 'next state'"):
        mcesid.fit(logs, penalty={"staying put": 1})


def test_threads_do_not_change_the_fit(rng):
    logs = ring_logs(12, 60, rng)
    serial, threaded = (mcesid.fit(logs, threads=threads).transition_matrix() for threads in (1, 3))
    assert_allclose(serial, threaded, atol=SAME_FIT)


def test_a_grid_that_the_logs_hardly_cover_is_named_before_the_fit(rng, monkeypatch):
    monkeypatch.delattr("mcesid.tabular.fitting.fit.fit_endings")
    logs = mcesid.Logs.from_arrays(
        rng.integers(10, size=(50, 11, 3)), rng.integers(2, size=(50, 10))
    )
    with pytest.raises(mcesid.McesidWarning, match=r'2,000 combinations.* 500 .*"factored"'):
        mcesid.fit(logs, family="discrete")
