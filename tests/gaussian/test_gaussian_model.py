import control
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import solve_discrete_lyapunov

import mcesid
from helpers import STANDARD_ERRORS, seed_from
from linear import logs_of, run
from mcesid import InputError, Logs, gaussian

EXACT = 1e-8
EPISODES = 5000


@pytest.fixture
def experiment(rng):
    o, u = run(rng, delay=1)
    return o + 300, u + 10


@pytest.fixture(params=[((1, 1), 0), ((2, 2), 1), ((0, 2), 0), ((3, 1), 0)], ids=str)
def model(request, experiment):
    return gaussian.fit(logs_of(experiment), lags=request.param[0], delay=request.param[1])


def by_hand(model, o, u):
    known = max(model.lags[0], model.delay + model.lags[1])
    run = list(o[:known])
    for t in range(known - 1, len(u)):
        ahead = sum(a @ run[t - j] for j, a in enumerate(model.A)) + model.offset
        run.append(ahead + sum(b @ u[t - model.delay - j] for j, b in enumerate(model.B)))
    return np.array(run), known


def test_free_run_prediction_forecast_and_export_agree(model, experiment):
    o, u = experiment
    expected, known = by_hand(model, o, u)
    np.testing.assert_allclose(model.free_run(logs_of(experiment)), expected, atol=EXACT)
    np.testing.assert_allclose(model.predict(o[:known], u[:known]), expected[known], atol=EXACT)
    past = (o[:known], u[: known - 1])
    inputs = u[known - 1 :]
    np.testing.assert_allclose(
        model.what_if(inputs, initial=past).mean, expected[known - 1 :], atol=EXACT
    )
    system = model.to_control(dt=0.08)
    response = control.forced_response(
        system, U=np.column_stack([inputs, np.ones(len(inputs))]).T, X0=model.state(*past)
    )
    assert system.dt == 0.08
    np.testing.assert_allclose(response.outputs.T, expected[known - 1 : -1], atol=EXACT)


def test_a_free_run_restarts_with_each_experiment(rng):
    experiments = [run(rng, steps) for steps in (50, 1, 31)]
    model = gaussian.fit(logs_of(*experiments), lags=2)
    expected = np.concatenate([by_hand(model, *experiment)[0] for experiment in experiments])
    np.testing.assert_allclose(model.free_run(logs_of(*experiments)), expected, atol=EXACT)


def test_the_forecast_matches_simulation(model, rng):
    policy = gaussian.LinearPolicy([[-0.2, 0.1]], offset=40.0, covariance=0.25)
    weights = np.array([[2.0, 0.5], [0.5, 1.0]])
    forecast = model.what_if(
        policy, horizon=6, observation_cost=weights, action_cost=0.1, reference=300, discount=0.9
    )
    rows = model.simulate(policy, horizon=6, episodes=EPISODES, seed=seed_from(rng)).to_frame()
    o = np.array(rows.observation.tolist()).reshape(-1, 7, 2)
    u = rows.action.to_numpy(float, na_value=0).reshape(-1, 7)[:, :-1]
    gaps = o[:, -1] - forecast.mean[-1]
    costs = np.einsum("eti,ij,etj->et", o[:, 1:] - 300, weights, o[:, 1:] - 300) + 0.1 * u**2
    for samples, expected in (
        (o, forecast.mean),
        (gaps[:, None] * gaps[..., None], forecast.covariance[-1]),
        (costs @ 0.9 ** np.arange(6), forecast.value),
    ):
        allowed = STANDARD_ERRORS * samples.std(axis=0) / np.sqrt(EPISODES) + EXACT
        assert (np.abs(samples.mean(axis=0) - expected) < allowed).all()


def test_the_covariance_settles_at_lyapunovs(experiment):
    model = gaussian.fit(logs_of(experiment), lags=1)
    gain = np.array([[-0.2, 0.1]])
    policy = gaussian.LinearPolicy(gain, offset=40.0)
    forecast = model.what_if(policy, horizon=300, baseline="logged")
    expected = solve_discrete_lyapunov(model.A[0] + model.B[0] @ gain, model.covariance)
    np.testing.assert_allclose(forecast.covariance[-1], expected, atol=EXACT)
    assert forecast.difference == pytest.approx(
        forecast.value - model.what_if("logged", horizon=300).value
    )


def test_a_saved_model_is_the_same_model(model, experiment, tmp_path):
    model.save(tmp_path / "rig.mcesid")
    loaded = mcesid.load(tmp_path / "rig.mcesid")
    assert loaded.summary() == model.summary()
    assert loaded.log_loss(logs_of(experiment)) == model.log_loss(logs_of(experiment))


def test_channels_are_matched_by_name(experiment):
    frame = pd.DataFrame(
        np.column_stack([experiment[0][:-1], experiment[1]]), columns=["x", "y", "u"]
    )
    logs, swapped = (
        mcesid.Logs.from_frame(frame, observation=list(order), action="u") for order in ("xy", "yx")
    )
    model = gaussian.fit(logs)
    assert model.log_loss(swapped) == model.log_loss(logs)
    with pytest.raises(InputError, match="same columns"):
        model.log_loss(mcesid.Logs.from_frame(frame, observation="x", action="u"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.predict([[1, 2]], [1, 2, 3]), "last 2 observations"),
        (lambda m: m.what_if(np.ones(3), horizon=5), "3 steps"),
        (lambda m: m.what_if(np.ones((5, 2))), r"\(steps, 1\)"),
        (lambda m: m.what_if(gaussian.LinearPolicy([[50, 0]]), horizon=5000), "unstable"),
        (lambda m: m.what_if(gaussian.LinearPolicy([[0, 0]], 0, -1)), "semidefinite"),
        (lambda m: m.to_control(dt=0), "continuous time"),
    ],
)
def test_bad_questions_are_refused(experiment, call, message):
    with pytest.raises(InputError, match=message):
        call(gaussian.fit(logs_of(experiment), lags=2))


def test_labelled_inputs_are_read_by_name(rng):
    frame = pd.DataFrame(rng.normal(size=(200, 4)), columns=["x", "y", "u", "v"])
    model = gaussian.fit(Logs.from_frame(frame, observation=["x", "y"], action=["u", "v"]), lags=1)
    inputs = frame[["u", "v"]].head(5)
    expected = model.what_if(
        inputs.to_numpy(), initial=[1, 2], reference=[3, 4], action_cost=[5, 6]
    )
    for form in (inputs[["v", "u"]], frame.head(5), inputs[["v", "u"]].to_dict("list")):
        found = model.what_if(
            form,
            initial=pd.Series({"y": 2, "x": 1}),
            reference={"y": 4, "x": 3},
            action_cost=pd.DataFrame(np.diag([6, 5]), ["v", "u"], ["v", "u"]),
        )
        assert found.value == expected.value
    with pytest.raises(InputError, match="Name them as the model does: 'u', 'v'"):
        model.what_if(inputs.set_axis(["v", "w"], axis=1))
