"""Classes of states, on simulated systems whose states fall into groups."""

import json
import pickle
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mcesid
from helpers import counts_of, seed_from
from mcesid.base.kernels import make_team
from mcesid.logs.logs import transitions_of
from mcesid.tabular.fitting.refitting import refitted

STATES, ACTIONS, GROUPS = 300, 3, 6
CLEAR_GAIN = 0.5  # bits a transition, scored exactly
ROUNDING = 1e-9
AT_RANDOM = np.full((STATES, ACTIONS), 1 / ACTIONS)

pytestmark = pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")


@pytest.fixture(scope="module")
def system(seed):
    """Each action leads from a group to any state of one other group."""
    rng = np.random.default_rng(seed)
    group = rng.permutation(STATES) % GROUPS
    reached_group = (group[:, None] + np.array([1, 2, 4])) % GROUPS
    matrix = (reached_group[..., None] == group) * GROUPS / STATES
    truth = mcesid.DiscreteModel.from_matrix(matrix)
    return matrix, truth.simulate(AT_RANDOM, horizon=20, episodes=300, seed=seed_from(rng))


@pytest.fixture(scope="module")
def model(system):
    return mcesid.fit(system[1])


def bits(model, matrix):
    return -(matrix * np.log2(model.transition_matrix())).sum(axis=2).mean()


def has_classes(model):
    return "class and next class" in dict(model.report.blocks)


def test_classes_are_learnt_for_each_action(system, model):
    matrix, logs = system
    assert has_classes(model)
    assert "classes" in model.summary()
    assert len(model.theta) == sum(size for _, size in model.report.blocks)
    assert bits(model, matrix) < bits(mcesid.fit(logs, ["auto"]), matrix) - CLEAR_GAIN
    # Classes that all the actions shared would lose log2(3) bits.
    assert bits(model, matrix) < np.log2(STATES / GROUPS) + 1


@pytest.mark.parametrize("popularity", [0.0, 1.0])
def test_there_are_none_where_states_have_nothing_in_common(rng, popularity):
    weights = np.arange(1, 2501) ** -popularity
    visited = rng.choice(2500, (500, 21), p=weights / weights.sum())
    assert not has_classes(
        mcesid.fit(mcesid.Logs.from_arrays(visited, state_space=2500), terminal=[])
    )


def test_every_use_agrees_with_the_models_own_matrix(system, model, rng):
    logs = system[1]
    matrix = model.transition_matrix()
    counts = counts_of(logs)
    loss = -np.vdot(counts, np.log2(matrix)) / counts.sum()
    assert_allclose([model.log_loss(logs), model.report.log_loss], loss, atol=ROUNDING)
    copy = mcesid.DiscreteModel.from_matrix(matrix, initial=model.initial)
    question = {"horizon": 5, "reward": rng.normal(size=STATES)}
    expected = copy.what_if(1, **question).value
    assert model.what_if(1, **question).model_value == pytest.approx(expected, abs=ROUNDING)
    corrected = mcesid.fit(logs, np.zeros(matrix.shape), base=model, lookahead=0, penalty=1.0)
    assert_allclose(corrected.transition_matrix(), matrix, atol=ROUNDING)


def test_a_lookahead_keeps_them(system, model):
    matrix, logs = system
    farsighted = mcesid.fit(logs, lookahead=2)
    assert has_classes(farsighted)
    assert (farsighted.report.converged, farsighted.report.lookahead) == (True, 2)
    assert farsighted.log_loss(logs) == pytest.approx(farsighted.report.log_loss, abs=ROUNDING)
    assert bits(farsighted, matrix) < bits(model, matrix) + CLEAR_GAIN / 2


def test_a_saved_model_predicts_and_plans_as_before(system, model, tmp_path, rng):
    model.save(tmp_path / "classes.mcesid")
    with zipfile.ZipFile(tmp_path / "classes.mcesid") as archive:
        assert json.loads(archive.read("manifest.json"))["requires"] == ["classes"]
    reward = rng.normal(size=STATES)
    value = model.plan(system[1], reward, horizon=3).value
    for copy in mcesid.load(tmp_path / "classes.mcesid"), pickle.loads(pickle.dumps(model)):
        assert_allclose(copy.transition_matrix(), model.transition_matrix(), atol=ROUNDING)
        assert copy.plan(system[1], reward, horizon=3).value == pytest.approx(value, abs=ROUNDING)


def test_a_refit_learns_its_classes_from_its_own_logs(system, model):
    """Classes from all the logs would foresee far more than a handful of episodes can."""
    matrix, logs = system
    part = transitions_of(logs.select(episodes=range(10)))
    again = mcesid.DiscreteModel(refitted(model._data, part, make_team(1)))
    assert bits(again, matrix) > np.log2(STATES) - CLEAR_GAIN
