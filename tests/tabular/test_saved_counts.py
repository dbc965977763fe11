"""A discrete model's file keeps counts, which answer as its logs did and hold no one's rows."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

import mcesid
from helpers import written
from mcesid import InputError, Logs

ALGEBRA = 1e-8
TWENTY_GROUPS = 0.4  # of a width: two and a half standard errors, with 19 degrees of freedom
STEPS = 6
COLUMNS = {"episode": "patient", "step": "week", "observation": "stage", "action": "dose"}
READINGS = {
    "no endings": {"reward": "paid"},
    "endings by the action": {"reward": "paid", "outcome": "how", "ending": "action"},
    "endings on arrival": {"reward": "paid", "outcome": "how", "ending": "state"},
    "two logging policies": {"reward": "paid", "logged_by": "clinic"},
}

pytestmark = pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")


def patient_rows(rng, patients=300):
    lengths = rng.geometric(0.22, patients)
    patient = np.repeat(np.arange(patients), lengths)
    dose = (rng.random(len(patient)) < 0.3 + 0.4 * (patient % 2)).astype(int)
    stage = (rng.integers(3, size=len(patient)) + np.roll(dose, 1)).clip(max=2)
    how = np.full(len(patient), None)
    how[lengths.cumsum() - 1] = rng.choice(["died", "left", None], patients)
    rows = pd.DataFrame({"patient": [f"secret-{index:04}" for index in patient], "stage": stage})
    return rows.assign(
        week=rows.groupby("patient").cumcount(),
        dose=dose,
        how=how,
        clinic=patient % 2,
        paid=stage - dose + rng.normal(size=len(patient)),
    )


def fitted(logs):
    return mcesid.fit(logs, penalty=1.0, lookahead=0)


def reloaded(model, folder):
    model.save(folder / "model.mcesid")
    return mcesid.load(folder / "model.mcesid")


def figures(model, **question):
    forecast = model.what_if(1, baseline="logged", horizon=STEPS, **question)
    return [forecast.value, *forecast.interval, *forecast.difference_interval]


@pytest.mark.parametrize("reading", READINGS.values(), ids=READINGS)
def test_a_loaded_model_checks_plans_and_diagnoses_as_the_fitted_one(rng, tmp_path, reading):
    model = fitted(Logs.from_frame(patient_rows(rng), **COLUMNS, **reading))
    twice = reloaded(reloaded(model, tmp_path), tmp_path)
    for twin in (twice, pickle.loads(pickle.dumps(model))):
        for question in ({}, {"reward": [0, 1, 5]}, {"initial": 2}):
            value, *ends = figures(twin, **question)
            own_value, *own_ends = figures(model, **question)
            assert value == pytest.approx(own_value, ALGEBRA)
            assert np.diff(ends)[::2] == pytest.approx(np.diff(own_ends)[::2], TWENTY_GROUPS)
        plan = twin.plan(horizon=STEPS, minimise=False)
        expected = model.plan(horizon=STEPS, minimise=False)
        assert (plan.value, plan.difference) == pytest.approx(
            (expected.value, expected.difference), ALGEBRA
        )
        margin = expected.difference - expected.lower_bound
        assert plan.difference - plan.lower_bound == pytest.approx(margin, TWENTY_GROUPS)
        pd.testing.assert_frame_equal(plan.table, expected.table)
        pd.testing.assert_frame_equal(twin.diagnose().table, model.diagnose().table)


def test_counted_logs_are_saved_too(rng, tmp_path):
    parts = written(patient_rows(rng), tmp_path, 3)
    model = fitted(mcesid.reduce_logs(parts, **COLUMNS, reward="paid"))
    assert figures(reloaded(model, tmp_path)) == pytest.approx(figures(model), ALGEBRA)


def test_counted_logs_learn_the_reward_that_whole_ones_do(rng, tmp_path):
    """Counting hides the noise, and without it every random difference would look real."""
    rows = patient_rows(rng)
    whole = Logs.from_frame(rows, **COLUMNS, reward="paid")
    counted = mcesid.reduce_logs(written(rows, tmp_path, 3), **COLUMNS, reward="paid")
    values = [fitted(logs).what_if(1, horizon=STEPS).model_value for logs in (whole, counted)]
    assert values[0] == pytest.approx(values[1], ALGEBRA)


def test_a_loaded_model_still_warns_that_its_state_is_not_enough(rng, tmp_path):
    states = np.tile([0, 0, 1, 1], (100, 5)) ^ (rng.random((100, 20)) < 0.05)
    model = reloaded(fitted(Logs.from_arrays(states)), tmp_path)
    assert "state is not enough" in model.what_if(horizon=3, reward=[0, 1]).warnings[0]


def test_a_file_holds_no_names_and_does_not_grow_with_the_logs(rng, tmp_path):
    sizes = []
    for patients in (500, 5000):
        rows = patient_rows(rng, patients)
        fitted(Logs.from_frame(rows, **COLUMNS, reward="paid")).save(tmp_path / "model.mcesid")
        with zipfile.ZipFile(tmp_path / "model.mcesid") as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        assert b"secret" not in content
        sizes.append(len(content))
    assert sizes[1] < 1.2 * sizes[0]


def test_a_file_keeps_no_mean_over_a_few_episodes(rng, tmp_path):
    paths = [rng.integers(3, size=length) for length in [6] * 40 + [30]]
    model = fitted(Logs.from_arrays(paths))
    assert model.diagnose().steps.step.max() == 28
    assert reloaded(model, tmp_path).diagnose().steps.step.max() == 4


def test_a_bootstrap_needs_the_episodes_themselves(rng, tmp_path):
    model = reloaded(fitted(Logs.from_frame(patient_rows(rng), **COLUMNS)), tmp_path)
    with pytest.raises(InputError, match="a file does not hold"):
        model.what_if(1, reward=[0, 1, 2], bootstrap=20)


def test_an_interval_is_not_found_until_it_is_read(rng, monkeypatch):
    model = fitted(Logs.from_frame(patient_rows(rng), **COLUMNS, reward="paid"))
    expected = model.what_if(1, horizon=STEPS).interval
    with monkeypatch.context() as patch:
        patch.delattr("mcesid.tabular.evaluation.estimator.OffPolicyEstimator.contrast")
        forecast = model.what_if(1, horizon=STEPS)
        assert expected[0] < forecast.value < expected[1]
    assert forecast.interval == expected


def test_changing_an_argument_afterwards_does_not_change_the_interval(rng):
    model = fitted(Logs.from_frame(patient_rows(rng), **COLUMNS))
    policy = np.full((3, 2), 0.5)
    reward = np.arange(6.0).reshape(3, 2)
    initial = np.full(3, 1 / 3)
    earlier, latest = (
        model.what_if(policy, reward=reward, initial=initial, horizon=STEPS) for _ in range(2)
    )
    expected = latest.interval, latest.model_value
    policy[:] = [1, 0]
    reward[:] = 7
    initial[:] = [1, 0, 0]
    assert (earlier.interval, earlier.model_value) == expected
