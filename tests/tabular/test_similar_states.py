"""States that share evidence with those that resemble them."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

import mcesid
import reference
from helpers import counts_of, random_logs, ring_logs, seed_from
from mcesid import InputError
from mcesid.base.kernels import make_team
from mcesid.logs.logs import transitions_of
from mcesid.tabular.fitting.refitting import refitted
from mcesid.tabular.fitting.similarity import _AffinityLikelihood, moves_between

STATES, ACTIONS = 150, 2
CLEAR_GAIN = 0.1  # bits a transition, scored exactly
SINGLE_PRECISION = 1e-4
ROUNDING = 1e-9
FIXED = {"lookahead": 0, "penalty": 1.0}


@pytest.fixture(scope="module")
def system(seed):
    """Simulated states at random places in a cube, which move to those nearby."""
    rng = np.random.default_rng(seed)
    places = rng.random((STATES, 3))
    near = softmax(-15 * ((places[:, None] - places) ** 2).sum(axis=2), axis=1)
    matrix = np.repeat(near[:, None], ACTIONS, axis=1)
    logs = mcesid.DiscreteModel.from_matrix(matrix).simulate(
        np.full((STATES, ACTIONS), 0.5), horizon=10, episodes=300, seed=seed_from(rng)
    )
    return places, matrix, logs


@pytest.fixture(scope="module")
def model(system):
    return mcesid.fit(system[2], attributes=system[0])


def bits(model, matrix):
    return -(matrix * np.log2(model.transition_matrix())).sum(axis=2).mean()


@pytest.mark.slow
def test_similar_states_are_learnt_and_attributes_help_further(system, model):
    _, matrix, logs = system
    plain = mcesid.fit(logs, ["auto"])
    learnt = mcesid.fit(logs)
    assert ["Similar states" in fitted.summary() for fitted in (plain, learnt)] == [False, True]
    assert (
        bits(model, matrix) + CLEAR_GAIN < bits(learnt, matrix) < bits(plain, matrix) - CLEAR_GAIN
    )


def test_attributes_that_do_not_help_are_left_out(rng):
    model = mcesid.fit(ring_logs(200, 60, rng), attributes=rng.normal(size=(200, 2)))
    assert "Similar states" not in model.summary()
    assert "attributes did not lower" in model.summary()


def test_the_loss_and_its_gradient(rng):
    logs = random_logs(rng, states=6)
    z = rng.normal(size=(6, 2))
    problem = _AffinityLikelihood(
        z, moves_between(transitions_of(logs), transitions_of(logs).count)
    )

    def loss(theta):
        x, bilinear, w, b, stay = problem._parts(theta)
        logits = b + stay * np.eye(6) + z @ bilinear @ z.T
        logits -= (((x[:, None] - x) ** 2).sum(axis=2) + (z[:, None] - z) ** 2 @ w) / 2
        return -np.vdot(counts_of(logs).sum(axis=1), log_softmax(logits, axis=1))

    theta = rng.normal(0, 0.5, len(problem.start()))
    slopes = [reference.slope(loss, theta, axis) for axis in np.eye(len(theta))]
    value, gradient = problem.loss(theta)
    assert value == pytest.approx(loss(theta), rel=SINGLE_PRECISION)
    assert_allclose(gradient, slopes, atol=SINGLE_PRECISION * np.abs(slopes).max())


@pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")
def test_every_use_agrees_with_the_models_own_matrix(system, model, rng):
    logs = system[2]
    matrix = model.transition_matrix()
    reward = rng.normal(size=STATES)
    copy = mcesid.DiscreteModel.from_matrix(matrix, initial=model.initial)
    counts = counts_of(logs)
    loss = -np.vdot(counts, np.log2(matrix)) / counts.sum()
    assert_allclose([model.log_loss(logs), model.report.log_loss], loss, atol=ROUNDING)
    question = {"horizon": 5, "reward": reward}
    forecast = model.what_if(model.logging_policy[:, ::-1], logs=logs, **question)
    expected = copy.what_if(model.logging_policy[:, ::-1], **question).value
    assert forecast.model_value == pytest.approx(expected, abs=ROUNDING)
    corrected = mcesid.fit(logs, np.zeros(matrix.shape), base=model, **FIXED)
    assert_allclose(corrected.transition_matrix(), matrix, atol=ROUNDING)


@pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")
def test_a_saved_model_predicts_and_plans_as_before(system, model, tmp_path):
    model.save(tmp_path / "near.mcesid")
    with zipfile.ZipFile(tmp_path / "near.mcesid") as archive:
        assert json.loads(archive.read("manifest.json"))["requires"] == ["affinity"]
    loaded = mcesid.load(tmp_path / "near.mcesid")
    assert_allclose(loaded.transition_matrix(), model.transition_matrix(), atol=ROUNDING)
    plans = [source.plan(system[2], system[0][:, 0], horizon=3) for source in (model, loaded)]
    assert plans[0].value == pytest.approx(plans[1].value, abs=ROUNDING)


def test_a_refit_knows_nothing_of_the_logs_that_it_is_not_given(system):
    """It must match a fit to the same part alone, and not be drawn toward the whole."""
    places, _, logs = system
    part = logs.split()[1]
    options = {"attributes": places, **FIXED}
    features = [mcesid.features.indicators(lambda o, a, n: n)]
    whole = mcesid.fit(logs, features, **options)
    alone = mcesid.fit(part, features, **options)
    again = mcesid.DiscreteModel(refitted(whole._data, transitions_of(part), make_team(1)))
    assert_allclose(again.transition_matrix(), alone.transition_matrix(), atol=1e-3)


def test_attributes_are_aligned_by_state_and_work_on_any_support(rng):
    logs = random_logs(rng)
    table = rng.normal(size=(5, 2))
    frame = pd.DataFrame(table, columns=["age", "size"]).assign(state=range(5)).iloc[::-1]
    features = mcesid.features.indicators(lambda o, a, n: (a, n))
    expected = mcesid.fit(logs, features, attributes=table, **FIXED).transition_matrix()
    for attributes, support in (frame, "full"), (1e6 * table + 7, mcesid.Lattice(5, range(-4, 5))):
        model = mcesid.fit(logs, features, attributes=attributes, support=support, **FIXED)
        assert_allclose(model.transition_matrix(), expected, atol=SINGLE_PRECISION)


def test_bad_attributes(rng):
    logs = random_logs(rng)
    for attributes, message in [
        (np.ones((5, 2)), "same for every state"),
        (np.eye(4), r"it must be \(5, numbers\)"),
        ([0, 1, 2, np.nan, 4], "finite"),
    ]:
        with pytest.raises(InputError, match=message):
            mcesid.fit(logs, attributes=attributes)
    with pytest.raises(InputError, match="base model"):
        mcesid.fit(logs, attributes=np.eye(5), base=mcesid.fit(logs, **FIXED))
    with pytest.raises(InputError, match="Omit attributes"):
        mcesid.fit(ring_logs(1_000_000, 2, rng), attributes=np.arange(1_000_000))
