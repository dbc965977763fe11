"""The commands give what a Gaussian model's own methods give."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import mcesid
from mcesid.cli.main import main

ROUNDING = 1e-9
READING = "heater.csv --gaussian --observation y --action u --lags 1 --delay 1"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, rng):
    def run_command(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    u, noise = rng.normal(size=(2, 400))
    y = lfilter([0, 0, 0.5], [1, -0.8], u) + lfilter([0.05], [1, -0.8], noise)
    pd.DataFrame({"y": y, "u": u}).to_csv("heater.csv", index=False)
    run_command(f"fit {READING} -o model.mcesid")
    return run_command


def table(result):
    return pd.read_csv(io.StringIO(result.out))


def test_responses_are_printed_with_their_bands(run):
    model = mcesid.load("model.mcesid")
    for flags, band in (("", model.dc_gain), ("--steps 6", model.step_response(6))):
        printed = table(run(f"response model.mcesid {flags}"))
        for name in ("value", "lower", "upper"):
            assert_allclose(printed[name], getattr(band, name).ravel(), atol=ROUNDING)
    printed = table(run("response model.mcesid --frequencies 0.1 1"))
    response = model.frequency_response([0.1, 1]).value.ravel()
    assert_allclose(printed.magnitude, np.abs(response), atol=ROUNDING)
    assert_allclose(printed.phase_degrees, np.angle(response, deg=True), atol=ROUNDING)


def test_only_a_gaussian_model_has_a_response(run):
    run("fit heater.csv --observation y --bins 3 -o binned.mcesid")
    assert "Only a Gaussian model" in run("response binned.mcesid", status=2).err


@pytest.mark.parametrize("policy", ["pid=0.3,0.1", "tf=0.4,-0.3/1,-1"])
def test_a_written_controller_is_forecast(run, policy):
    flags = "--reference 0.5 --initial 0 --horizon 30 --observation-cost 1"
    printed = json.loads(run(f"what-if model.mcesid --policy {policy} {flags} --json").out)
    forecast = mcesid.load("model.mcesid").what_if(
        mcesid.gaussian.PID(0.3, 0.1), reference=0.5, initial=0, horizon=30, observation_cost=1
    )
    assert_allclose(printed["mean"], forecast.mean, atol=ROUNDING)
    assert_allclose(printed["interval"], forecast.interval, atol=ROUNDING)


def test_simulated_inputs_keep_to_their_limits(run):
    flags = "--policy pid=2,0.5 --reference 1 --initial 0 --limits -0.25 0.5 --horizon 20"
    inputs = table(run(f"simulate model.mcesid {flags}")).u
    assert inputs.max() == 0.5
    assert inputs.min() >= -0.25


def test_the_fit_some_steps_ahead(run):
    printed = json.loads(run("diagnose model.mcesid heater.csv --steps 5 --json").out)
    model = mcesid.load("model.mcesid")
    expected = model.diagnose(model.read_logs("heater.csv"), steps=5).table.k_step_fit.item()
    assert printed["table"][0]["k_step_fit"] == pytest.approx(expected, abs=ROUNDING)
    methods = json.loads(run(f"cross-validate {READING} --steps 5 --json").out)["methods"]
    assert max(methods, key=lambda row: row["k_step_fit"])["method"] == "mcesid"


def test_the_process_model_is_printed_with_its_intervals(run):
    printed = json.loads(run("response model.mcesid --process u y --order 1 --json").out)
    expected = mcesid.load("model.mcesid").process_model(order=1).intervals
    assert_allclose(pd.DataFrame(printed["figures"]).set_index("figure"), expected, atol=ROUNDING)
    assert "--process" in run("response model.mcesid --order 1", status=2).err
    assert "'u'" in run("response model.mcesid --process valve", status=2).err


def test_a_forecast_goes_on_from_a_log_file(run):
    line = "what-if model.mcesid --policy pid=0.3,0.1 --initial heater.csv --horizon 4 --json"
    printed = json.loads(run(line).out)
    assert printed["mean"][0] == pytest.approx([pd.read_csv("heater.csv").y.iloc[-1]], abs=ROUNDING)
    assert 0 < printed["phase_margin"] < 180


def test_a_spike_is_reported_by_its_row_unless_it_is_kept(run):
    rows = pd.read_csv("heater.csv")
    rows.loc[123, "y"] = 500.0
    rows.to_csv("heater.csv", index=False)
    result = run(f"fit {READING} --json")
    assert json.loads(result.out)["spikes"] == [{"row": 123, "channel": "y", "reading": 500.0}]
    assert "row 123" in result.err
    assert json.loads(run(f"fit {READING} --keep-spikes --json").out)["spikes"] == []


@pytest.mark.parametrize(
    ("times", "flags"),
    [
        (np.arange(400) / 4, ""),
        (pd.date_range("2024-05-01", periods=400, freq="250ms"), ""),
        (
            pd.date_range("2024-05-01", periods=400, freq="5min").strftime("%d/%m/%Y_%H:%M"),
            "--step-format %d/%m/%Y_%H:%M",
        ),
    ],
    ids=["numbers", "times", "a format"],
)
def test_simulated_logs_have_the_models_period(run, times, flags):
    pd.read_csv("heater.csv").assign(at=times).to_csv("heater.csv", index=False)
    run(f"fit {READING} --step at {flags} -o timed.mcesid")
    run("simulate timed.mcesid --episodes 4 -o runs.csv")
    model = mcesid.load("timed.mcesid")
    assert mcesid.gaussian.fit(model.read_logs("runs.csv"), lags=2).period == model.period
