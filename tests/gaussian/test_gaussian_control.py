"""Responses and closed loops, against python-control on a plant built from the coefficients."""

import control
import numpy as np
import pandas as pd
import pytest

from helpers import STANDARD_ERRORS, seed_from
from linear import RIG_DELAYS, logs_of, rig, rig_logs, run, single
from mcesid import InputError, McesidWarning, gaussian

EXACT = 1e-9
STEPS = 40
HELD = np.array([0.3, -3.0])
KP, KI, KD = np.diag([0.05, -0.2]), np.diag([0.02, -0.05]), np.diag([0.01, -0.03])


@pytest.fixture(params=[False, True], ids=["strictly causal", "feedthrough"])
def model(request, rng):
    logs = rig_logs(rig(rng, feedthrough=request.param))
    return gaussian.fit(logs, lags=2, delay=RIG_DELAYS, feedthrough=request.param)


def filter_of(taps):
    """Σ taps[j] / z^j."""
    width = taps[0].shape[1]
    size = width * (len(taps) - 1)
    return control.ss(
        np.eye(size, k=-width), np.eye(size, width), np.hstack(taps[1:]), taps[0], True
    )


def plant_of(model):
    taps = np.zeros((2 + max(RIG_DELAYS) + 1, 2, 3))
    taps[0] = model.B[0] * model.feedthrough
    for source, delay in enumerate(RIG_DELAYS):
        taps[delay + 1 : delay + 3, :, source] = model.B[-2:, :, source]
    unit = control.ss([], [], [], np.eye(2), True)
    return control.feedback(unit, filter_of([np.zeros((2, 2)), *model.A]), 1) * filter_of(taps)


def pid_of(kp, ki, kd):
    summing = control.ss(np.eye(2), np.eye(2), ki, ki, True)
    return summing + filter_of([kp + kd, -kd])


def response(system, inputs):
    return control.forced_response(system, U=inputs.T).outputs.T


def test_the_gain_and_the_step_and_frequency_responses(model):
    plant = plant_of(model)
    frequencies = np.array([0.01, 0.5, 3.0])
    steps = control.step_response(plant, np.arange(STEPS)).outputs.transpose(2, 0, 1)
    waves = plant(np.exp(1j * frequencies)).transpose(2, 0, 1)
    for band, expected in (
        (model.dc_gain, plant.dcgain()),
        (model.step_response(STEPS), steps),
        (model.frequency_response(frequencies), waves),
    ):
        np.testing.assert_allclose(band.value, expected, atol=EXACT)
        size = np.abs(expected) if np.iscomplexobj(expected) else expected
        assert ((band.lower <= size + EXACT) & (size - EXACT <= band.upper)).all()
    exported = model.to_control(np.float32(0.5))
    assert (exported.dt, exported.input_labels) == (0.5, ["u", "v", "d", "one"])
    np.testing.assert_allclose(exported(np.exp(0.5j))[:, :3], waves[1], atol=EXACT)


def test_a_pulse_from_rest_keeps_its_dead_time(model):
    asked = {"initial": HELD, "horizon": STEPS, "disturbance": 0.5}
    rest = model.what_if(gaussian.PID(0), **asked)
    np.testing.assert_allclose(rest.mean, np.tile(HELD, (STEPS + 1, 1)), atol=EXACT)
    pulse = np.zeros((STEPS + 1, 3))
    pulse[0, 0] = 1.0
    pulsed = model.what_if(rest.action_mean[0] + pulse[:, :2], **asked)
    np.testing.assert_allclose(pulsed.mean - HELD, response(plant_of(model), pulse), atol=EXACT)
    both = model.what_if(pulsed.action_mean, baseline=gaussian.PID(0), **asked)
    alone = model.what_if(pulsed.action_mean, **asked)
    assert both.difference == pytest.approx(alone.value - rest.value)


@pytest.mark.parametrize("as_system", [False, True])
def test_a_loop_with_a_trajectory_a_disturbance_and_a_load(model, rng, as_system):
    plant = plant_of(model)
    controller = pid_of(KP, KI, KD)
    reference, disturbances = (0.2 * rng.normal(size=(STEPS + 1, width)) for width in (2, 3))
    disturbances[0, 2] = disturbances[:, 1] = 0.0
    forecast = model.what_if(
        controller if as_system else gaussian.PID(KP.diagonal(), KI, KD),
        horizon=STEPS,
        initial=HELD,
        reference=HELD + reference,
        disturbance={"d": disturbances[:, 2], "u": disturbances[:, 0]},
    )
    into_plant = control.ss([], [], [], np.eye(3, 2), True) * controller
    sensitivity = control.feedback(plant, into_plant)
    expected = response(sensitivity, response(into_plant, reference) + disturbances)
    np.testing.assert_allclose(forecast.mean - HELD, expected, atol=EXACT)
    holding = np.linalg.solve(
        plant.dcgain()[:, :2], HELD - np.linalg.solve(np.eye(2) - model.A.sum(0), model.offset)
    )
    actions = holding + response(controller, reference - expected)
    np.testing.assert_allclose(forecast.action_mean, actions[:-1], atol=EXACT)

    # Each step's noise enters through the autoregression, and then goes round the loop.
    unit = control.ss([], [], [], np.eye(2), True)
    noise = control.feedback(unit, filter_of([np.zeros((2, 2)), *model.A]), 1)
    closed = control.feedback(unit, plant * into_plant) * noise
    pulses = control.impulse_response(closed, np.arange(STEPS)).outputs
    spread = np.einsum("ijt,jk,lkt->il", pulses, model.covariance, pulses)
    np.testing.assert_allclose(forecast.covariance[-1], spread, atol=EXACT)


def test_an_lqr_gain_acts_on_the_whole_state(model, rng):
    system = model.to_control()
    gain = control.dlqr(system.A, system.B[:, :2], system.C.T @ system.C, 10 * np.eye(2))[0]
    past = HELD + 0.1 * rng.normal(size=(5, 2)), 0.1 * rng.normal(size=(5, 3))
    policy = gaussian.LinearPolicy(-gain, gain @ model.state(*past))
    forecast = model.what_if(policy, horizon=STEPS, initial=past, disturbance=0)
    feedback = np.vstack([gain, np.zeros((2, system.nstates))])
    closed = control.ss(
        system.A - system.B @ feedback, system.B, system.C - system.D @ feedback, system.D, True
    )
    inputs = np.tile([*policy.offset, 0, 1], (STEPS + 1, 1))
    expected = control.forced_response(closed, U=inputs.T, X0=model.state(*past)).outputs.T
    np.testing.assert_allclose(forecast.mean, expected, atol=EXACT)


def test_simulation_agrees_with_the_exact_loop(model, rng):
    episodes = 4000
    asked = {"horizon": 8, "initial": HELD, "reference": HELD + 0.5}
    pid = gaussian.PID(KP, KI, KD)
    exact = model.what_if(pid, **asked)
    rows = model.simulate(pid, episodes=episodes, seed=seed_from(rng), **asked).to_frame()
    last = np.array(rows.observation[rows.step == 8].tolist())
    variance = exact.covariance[-1].diagonal()
    assert (
        np.abs(last.mean(0) - exact.mean[-1]) < STANDARD_ERRORS * np.sqrt(variance / episodes)
    ).all()
    np.testing.assert_allclose(last.var(0), variance, rtol=STANDARD_ERRORS * np.sqrt(2 / episodes))
    unreached = model.what_if(pid, limits=(-np.inf, 100), seed=seed_from(rng), **asked)
    np.testing.assert_allclose(unreached.mean, exact.mean, atol=EXACT)
    assert unreached.value == pytest.approx(
        exact.value, rel=STANDARD_ERRORS * np.sqrt(4 / episodes)
    )


def test_under_limits_each_row_obeys_the_controller_even_with_feedthrough(model, rng):
    gain = np.array([[0.6, 0.3], [0.2, -0.7]])
    target = HELD + 1
    asked = {"initial": HELD, "horizon": 10, "reference": target}
    held = model.what_if(gaussian.PID(0), **asked).action_mean[0]
    limits = held - 0.1, held + np.array([0.3, 5])
    logs = model.simulate(
        gaussian.PID(gain), limits=limits, episodes=1, seed=seed_from(rng), **asked
    )
    o, u = (np.array(logs.to_frame()[role][:-1].tolist()) for role in ("observation", "action"))
    assert u[0, 0] == limits[1][0]
    np.testing.assert_allclose(u, np.clip(held + (target - o) @ gain.T, *limits), atol=EXACT)


def test_labelled_gains_are_read_by_name(model):
    gain = np.array([[0.1, 0.02], [0.0, -0.2]])
    asked = {"initial": HELD, "reference": HELD + 0.2}
    frame = pd.DataFrame(gain, ["u", "v"], ["x", "y"])
    rates = pd.Series({"v": -0.05, "u": 0.02})
    for plain, labelled in (
        (gaussian.PID(gain, KI), gaussian.PID(frame.iloc[::-1, ::-1], rates)),
        (
            gaussian.LinearPolicy(-gain, KI.diagonal()),
            gaussian.LinearPolicy(-frame[["y", "x"]].iloc[::-1], rates),
        ),
    ):
        assert model.what_if(labelled, **asked).value == model.what_if(plain, **asked).value


@pytest.fixture
def heater(rng):
    """y[t+1] = 0.9 y[t] + 0.2 u[t-2], with hardly any noise."""
    u = rng.uniform(-2, 2, 40).repeat(10)
    y = control.forced_response(control.tf([0.2], [1, -0.9, 0, 0], True), U=u).outputs
    noise = 1e-9 * rng.normal(size=len(u))
    y += control.forced_response(control.tf([1], [1, -0.9], True), U=noise).outputs
    return gaussian.fit(single(y, u), lags=1, delay=2, intercept=False)


def test_limits_clip_the_input_and_stop_the_sum(heater):
    kp = 1.0
    ki = 0.2
    high = 0.7
    y = [0.0]
    u = [0.0, 0.0]
    total = 0.0
    for _ in range(STEPS):
        wanted = (kp + ki) * (1 - y[-1]) + total
        total += ki * (1 - y[-1]) * (wanted <= high or y[-1] > 1)
        u.append(min(wanted, high))
        y.append(0.9 * y[-1] + 0.2 * u[-3])
    forecast = heater.what_if(
        gaussian.PID(kp, ki), horizon=STEPS, initial=0, reference=1, limits=(-high, high)
    )
    assert u[2] == high > u[-1]
    np.testing.assert_allclose(forecast.mean[:, 0], y, atol=1e-7)  # the noise's floor is 1e-9


def test_leaving_the_logged_range_warns(heater):
    with pytest.warns(McesidWarning, match="outside the logged range") as caught:
        forecast = heater.what_if(np.full(20, 500.0), initial=0)
    assert "'u' to 500" in str(caught[1].message)
    assert forecast.warnings == [str(warning.message) for warning in caught]
    wide = single(np.linspace(-1e3, 1e3, 9), np.linspace(-1e3, 1e3, 9))
    assert heater.what_if(np.full(20, 500.0), initial=0, logs=wide).warnings == []


def test_the_loop_is_called_unstable_just_past_its_gain_margin(heater):
    margin = control.margin(control.tf([0.2], [1, -0.9, 0, 0], 1))[0]
    assert heater.what_if(gaussian.PID(0.99 * margin), initial=0).warnings == []
    with pytest.warns(McesidWarning, match="Under the baseline: The loop is unstable"):
        heater.what_if(gaussian.PID(1), initial=0, baseline=gaussian.PID(1.01 * margin))


def test_a_start_that_no_input_holds_is_named(rng):
    model = gaussian.fit(logs_of(run(rng)), lags=2)  # two outputs, and one input
    with pytest.warns(McesidWarning) as caught:
        model.what_if(np.zeros(5), initial=[30, 30])
    assert "not at rest" in str(caught[0].message)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"policy": control.tf([1], [1, 0])}, "continuous time"),
        ({"policy": control.tf([1, 0, 0], [1, 0], True)}, "no state-space form"),
        ({"policy": control.ss([], [], [], np.eye(2), True)}, "takes 2 errors"),
        ({"policy": gaussian.LinearPolicy([[1, 2]])}, "state of to_control"),
        ({"policy": lambda y: -y}, "Give a policy"),
        ({"limits": (1, -1)}, "low <= high"),
        ({"limits": np.float64(1)}, "a pair"),
        ({"disturbance": [1, 2]}, "no measured disturbance"),
        ({"disturbance": {"w": 1}}, "Choose from 'u'"),
        ({"reference": [1, 2], "horizon": 5}, "reference has 2 steps"),
        ({"horizon": 10**12}, "past the limit"),
    ],
)
def test_bad_loops_are_refused(heater, keywords, message):
    with pytest.raises(InputError, match=message):
        heater.what_if(**{"policy": gaussian.PID(1)} | keywords)
