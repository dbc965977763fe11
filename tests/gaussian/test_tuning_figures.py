"""The sampling period, process models, margins and step figures, against python-control."""

import control
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import mcesid
from helpers import STANDARD_ERRORS
from linear import RIG_DELAYS, rig, rig_logs, single, stepped, timed
from mcesid import InputError, McesidWarning, gaussian

PERIOD = 10
FINE = 10  # steps of the simulation in a period, so that a dead time may be a fraction
ON_A_GRID = 1e-3  # the relative error of a margin that is interpolated between frequencies


def logged(rng, plant, dead_time):
    u = rng.choice([-1.0, 1.0], 100).repeat(12)
    late = np.append(np.zeros(round(dead_time * FINE / PERIOD)), u.repeat(FINE))
    y = control.forced_response(plant.sample(PERIOD / FINE), U=late).outputs[::FINE][: len(u)]
    return timed(y + rng.normal(0, 0.02, len(u)), u)


@pytest.mark.parametrize(
    ("denominator", "truth"),
    [
        ([200, 1], {"time_constant": 200}),
        ([200 * 50, 250, 1], {"time_constant": 200, "second_lag": 50, "damping": 1.25}),
        ([2500, 30, 1], {"natural_frequency": 0.02, "damping": 0.3}),
    ],
    ids=["first order", "two lags", "oscillating"],
)
def test_a_process_model_has_the_plants_constants_in_seconds(rng, denominator, truth):
    model = gaussian.fit(logged(rng, control.tf([-2], denominator), dead_time=34))
    plant = model.process_model()
    truth = pd.Series({"gain": -2, "dead_time": 34} | truth)
    found = plant.intervals.loc[truth.index]
    standard_errors = (found.upper - found.lower) / 3.92
    assert (
        (found.value - truth).abs() < STANDARD_ERRORS * standard_errors + 0.002 * truth.abs()
    ).all()
    assert (standard_errors < 0.05 * truth.abs()).all()
    assert [plant.gain, plant.dead_time] == found.value.tolist()[:2]
    assert len(plant.time_constants) == len(denominator) - 1
    assert (plant.damping is None) == (len(denominator) == 2)

    exported = plant.to_control()
    assert exported.dt == PERIOD
    steps = control.step_response(exported, PERIOD * np.arange(100)).outputs
    np.testing.assert_allclose(steps, model.step_response(100).value.ravel(), atol=0.01)


def test_a_response_that_no_low_order_follows_is_refused(rng):
    u = rng.normal(size=1000)
    y = lfilter([0, 1, *np.zeros(7), -2, *np.zeros(7), 1.2], 1, u) + rng.normal(0, 0.05, 1000)
    with pytest.raises(InputError, match="step_response"):
        gaussian.fit(single(y, u)).process_model()


def test_a_process_model_is_of_one_named_pair(rng):
    model = gaussian.fit(rig_logs(rig(rng)), lags=2, delay=RIG_DELAYS)
    with pytest.raises(InputError, match="'x', 'y'"):
        model.process_model()
    gain = model.dc_gain.value[0, 2]
    assert model.process_model("x", "d").gain == pytest.approx(gain, rel=0.01)


@pytest.fixture(scope="module")
def model(seed):
    rng = np.random.default_rng(seed)
    u, y = stepped(rng)
    return gaussian.fit(timed(y + rng.normal(0, 0.1, len(y)), 10 * u))


def pi(kp, ki, dt=PERIOD):
    return control.tf([kp + ki, -kp], [1, -1], dt)


@pytest.mark.filterwarnings("ignore:.*(outside the logged|loop is unstable|Falling back)")
@pytest.mark.parametrize("gains", [(10, 0.5), (30, 3), (3, 0), (70, 3)], ids=str)
def test_the_margins_are_python_controls(model, gains):
    controller = pi(*gains) if gains[1] else control.tf([gains[0]], [1], PERIOD)
    gain, phase, _, _ = control.margin(controller * model.to_control()[0, 0])
    for policy in (gaussian.PID(*gains), controller):
        forecast = model.what_if(policy, initial=0, reference=1, horizon=5)
        assert forecast.phase_margin == pytest.approx(phase, rel=ON_A_GRID)
        assert forecast.gain_margin == pytest.approx(gain, rel=ON_A_GRID)


@pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")
def test_with_several_inputs_and_state_feedback_the_gain_margin_is_the_edge(rng):
    model = gaussian.fit(
        rig_logs(rig(rng, feedthrough=True)), lags=2, delay=RIG_DELAYS, feedthrough=True
    )
    system = model.to_control()
    gain = -control.dlqr(system.A, system.B[:, :2], system.C.T @ system.C, np.eye(2))[0]
    margin = model.what_if(gaussian.LinearPolicy(gain), horizon=1).gain_margin

    def radius(factor):
        scaled = (system.B[:, :2] * factors @ gain for factors in ([factor, 1], [1, factor]))
        return max(np.abs(np.linalg.eigvals(system.A + feedback)).max() for feedback in scaled)

    assert radius(0.99 * margin) < 1 < radius(1.01 * margin)


@pytest.mark.parametrize("gains", [(10, 0.5), (20, 2), (15, 0)], ids=str)
def test_the_overshoot_and_the_settling_time_are_python_controls(model, gains):
    closed = control.feedback(control.ss(pi(*gains)) * model.to_control()[0, 0])
    steps = control.step_response(closed, PERIOD * np.arange(1000)).outputs
    expected = control.step_info(steps, PERIOD * np.arange(1000))
    # Neither the horizon nor what follows the step matters.
    asked = {"reference": np.repeat([1, 2.5], 5), "disturbance": {"u": np.repeat([0, 3], [8, 2])}}
    forecast = model.what_if(gaussian.PID(*gains), initial=1, **asked)
    assert forecast.overshoot == pytest.approx(expected["Overshoot"], abs=0.1)
    assert forecast.settling_time == expected["SettlingTime"]
    assert f"settles in {forecast.settling_time:g} s" in forecast.summary()


def test_figures_that_do_not_apply_are_none_or_infinite(model):
    sequence = model.what_if(np.arange(5.0), initial=0)
    assert (sequence.phase_margin, sequence.gain_margin, sequence.overshoot) == (None, None, None)
    assert model.what_if(gaussian.PID(10, 1), initial=1, reference=1).settling_time is None
    with pytest.warns(McesidWarning):
        unstable = model.what_if(gaussian.PID(70, 3), initial=0, reference=1)
    assert unstable.overshoot == unstable.settling_time == np.inf
    assert "since the loop is unstable" in unstable.summary()


@pytest.mark.parametrize(
    ("steps", "period"),
    [
        (pd.date_range("2024-03-01", periods=60, freq="250ms"), 0.25),
        (pd.date_range("2024-03-01", periods=60, freq="h").astype(str), 3600),
        (pd.to_timedelta(np.arange(60) * 10 + np.tile([0, 0.2, -0.1], 20), "s"), 10),
        (np.delete(np.arange(63) / 10, [7, 20, 21]), 0.1),
        (5 * np.arange(60), 5),
        (None, None),
    ],
    ids=["times", "text", "jitter", "gaps", "whole numbers", "none"],
)
def test_the_period_is_that_of_the_step_column(rng, steps, period):
    table = {"y": rng.normal(size=60), "u": rng.normal(size=60), "at": steps}
    step = None if steps is None else "at"
    model = gaussian.fit(
        mcesid.Logs.from_frame(pd.DataFrame(table), step=step, observation="y", action="u"), lags=1
    )
    assert model.period == period
    assert model.to_control().dt == (period or True)


def test_a_controller_or_logs_of_another_period_are_refused(model, rng):
    assert "10 s" in model.summary()
    with pytest.raises(InputError, match="period is 1, and the model's is 10 s"):
        model.what_if(pi(10, 0.5, dt=1))
    assert model.what_if(pi(10, 0.5, dt=True)).value == model.what_if(pi(10, 0.5)).value
    with pytest.raises(InputError, match="period is 60 s"):
        model.diagnose(timed(*rng.normal(size=(2, 50)), period="1min"))


def test_a_forecast_goes_on_from_one_episode_only(model, rng):
    with pytest.raises(InputError, match="select"):
        model.what_if("logged", initial=model.simulate("logged", episodes=2))
    with pytest.raises(InputError, match="end with more"):
        model.what_if("logged", initial=timed(*rng.normal(size=(2, 3))))
